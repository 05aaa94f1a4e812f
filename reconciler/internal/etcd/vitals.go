package etcd

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"math"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/quorate/quorate/reconciler/internal/world"
)

// Vitals reads a member's metrics from its client port. The answer's Date header gives the member's clock to a second.
func (c *Client) Vitals(ctx context.Context, clientURL string) (vitals world.Vitals, err error) {
	asked := time.Now()
	err = c.Get(ctx, clientURL, "/metrics", func(response *http.Response, body io.Reader) error {
		if response.StatusCode != http.StatusOK {
			return fmt.Errorf("the member answers a request for its metrics with %s", response.Status)
		}
		vitals.At = time.Now()
		if date, err := http.ParseTime(response.Header.Get("Date")); err == nil {
			vitals.Clock = &world.ClockOffset{Least: date.Sub(vitals.At), Most: date.Add(time.Second).Sub(asked)}
		}
		return readVitals(body, &vitals)
	})
	return vitals, err
}

// Clock asks a peer port for the time, as the member's peers do. It returns nil if that port does not tell Quorate.
func (c *Client) Clock(ctx context.Context, peerURL string) *world.ClockOffset {
	var probe struct{ Now time.Time }
	asked := time.Now()
	if c.getJSON(ctx, peerURL, "/raft/probing", &probe) != nil || probe.Now.IsZero() {
		return nil
	}
	return &world.ClockOffset{Least: time.Until(probe.Now), Most: probe.Now.Sub(asked)}
}

var (
	boundLabel = regexp.MustCompile(`\ble="([^"]+)"`)
	peerLabel  = regexp.MustCompile(`\bTo="([0-9a-f]+)"`)
)

// readVitals picks a dozen metrics out of the thousands of lines that a member serves.
func readVitals(body io.Reader, v *world.Vitals) error {
	v.RoundTrips = map[world.MemberID]world.Histogram{}
	gauges := map[string]*int64{
		"etcd_server_leader_changes_seen_total": &v.Leaders,
		"etcd_server_proposals_committed_total": &v.Committed,
		"etcd_server_proposals_applied_total":   &v.Applied,
		"etcd_debugging_mvcc_current_revision":  &v.Revision,
		"etcd_debugging_mvcc_compact_revision":  &v.Compacted,
		"etcd_mvcc_db_total_size_in_bytes":      &v.DBSize,
		"etcd_server_quota_backend_bytes":       &v.Quota,
	}
	lines := bufio.NewScanner(body)
	for lines.Scan() {
		if !bytes.HasPrefix(lines.Bytes(), []byte("etcd_")) && !bytes.HasPrefix(lines.Bytes(), []byte("process_")) {
			continue
		}
		series, text, _ := strings.Cut(lines.Text(), " ")
		value, err := strconv.ParseFloat(text, 64)
		if err != nil || math.IsNaN(value) || math.Abs(value) >= math.MaxInt64 {
			continue
		}
		if gauge := gauges[series]; gauge != nil {
			*gauge = int64(value)
		} else if series == "process_start_time_seconds" {
			v.Started = time.UnixMilli(int64(value * 1000))
		} else if part, is := strings.CutPrefix(series, "etcd_disk_wal_fsync_duration_seconds"); is {
			v.Fsync = withPart(v.Fsync, part, value)
		} else if part, is := strings.CutPrefix(series, "etcd_disk_backend_commit_duration_seconds"); is {
			v.Commit = withPart(v.Commit, part, value)
		} else if part, is := strings.CutPrefix(series, "etcd_network_peer_round_trip_time_seconds"); is {
			var peer world.MemberID
			if match := peerLabel.FindStringSubmatch(part); match != nil && peer.UnmarshalText([]byte(match[1])) == nil {
				v.RoundTrips[peer] = withPart(v.RoundTrips[peer], part, value)
			}
		}
	}
	return lines.Err()
}

// withPart adds one line of a histogram. part is what follows the histogram's name in that line.
func withPart(h world.Histogram, part string, value float64) world.Histogram {
	if strings.HasPrefix(part, "_sum") {
		h.Sum = value
	} else if match := boundLabel.FindStringSubmatch(part); match != nil {
		if bound, err := strconv.ParseFloat(match[1], 64); err == nil {
			h.Buckets = append(h.Buckets, world.Bucket{UpTo: bound, Count: int64(value)})
		}
	}
	return h
}
