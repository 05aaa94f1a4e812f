package etcd

import (
	"bufio"
	"bytes"
	"context"
	"io"
	"net/http"
	"regexp"
	"slices"
	"strconv"

	"github.com/quorate/quorate/reconciler/internal/world"
)

// etcd counts a peer as active while its own connection to that peer works. A connection that the peer has made
// sets the gauge too, but only until the member's next attempt to dial fails, and it dials ten times a second.
var (
	activeMetric   = regexp.MustCompile(`^etcd_network_active_peers\{.*Remote="([0-9a-f]+)"\} (\S+)`)
	receivedMetric = regexp.MustCompile(`^etcd_network_peer_received_bytes_total\{From="([0-9a-f]+)"\} (\S+)`)
)

// Links asks a member which of its peers it has no connection to. It returns nil for a member that cannot tell,
// because its client port serves gRPC alone or its version has no such metric.
func (c *Client) Links(ctx context.Context, clientURL string, self world.MemberID, members []world.MemberID) *world.Links {
	if len(members) < 2 {
		return nil
	}
	active, err := c.perPeer(ctx, clientURL, activeMetric)
	switch {
	case err != nil && ctx.Err() != nil:
		return &world.Links{Unknown: "the member's metrics did not come in time"}
	case err != nil || len(active) == 0:
		return nil
	}
	links := &world.Links{}
	for _, id := range slices.Sorted(slices.Values(members)) {
		if id != self && active[id] <= 0 {
			links.Unreached = append(links.Unreached, id)
		}
	}
	return links
}

// Received returns how many bytes a member has had from each of its peers.
func (c *Client) Received(ctx context.Context, clientURL string) (map[world.MemberID]float64, error) {
	return c.perPeer(ctx, clientURL, receivedMetric)
}

// perPeer reads a network metric, whose pattern has a group for the peer's ID and a group for the value.
func (c *Client) perPeer(ctx context.Context, clientURL string, metric *regexp.Regexp) (map[world.MemberID]float64, error) {
	values := map[world.MemberID]float64{}
	err := c.Get(ctx, clientURL, "/metrics", func(_ *http.Response, body io.Reader) error {
		lines := bufio.NewScanner(body)
		for lines.Scan() {
			if !bytes.HasPrefix(lines.Bytes(), []byte("etcd_network_")) {
				continue
			}
			var peer world.MemberID
			if match := metric.FindSubmatch(lines.Bytes()); match != nil && peer.UnmarshalText(match[1]) == nil {
				values[peer], _ = strconv.ParseFloat(string(match[2]), 64)
			}
		}
		return lines.Err()
	})
	return values, err
}
