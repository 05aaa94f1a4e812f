package etcd

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strconv"
	"time"

	"github.com/quorate/quorate/reconciler/internal/world"
)

const maxReply = 16 << 20

// get uses no proxy and follows no redirect: only that address's own answer counts.
func (c *Client) get(ctx context.Context, rawURL, path string, read func(http.Header, io.Reader) error) error {
	_, config, err := c.target(rawURL)
	if err != nil {
		return err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, rawURL+path, http.NoBody)
	if err != nil {
		return err
	}
	transport := &http.Transport{DisableKeepAlives: true, TLSClientConfig: config}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	return read(response.Header, io.LimitReader(response.Body, maxReply))
}

// AskPeer asks a peer port for its cluster and its members. It answers even when the client port does not.
func (c *Client) AskPeer(ctx context.Context, peerURL string) (cluster world.ClusterID, members []world.Member, err error) {
	err = c.get(ctx, peerURL, "/members", func(header http.Header, body io.Reader) error {
		if err := cluster.UnmarshalText([]byte(header.Get("X-Etcd-Cluster-Id"))); err != nil || cluster == 0 {
			return errors.New("something other than an etcd peer answers there")
		}
		var entries []struct {
			ID         uint64   `json:"id"`
			Name       string   `json:"name"`
			PeerURLs   []string `json:"peerURLs"`
			ClientURLs []string `json:"clientURLs"`
			IsLearner  bool     `json:"isLearner"`
		}
		if err := json.NewDecoder(body).Decode(&entries); err != nil {
			return fmt.Errorf("read its list of members: %w", err)
		}
		for _, x := range entries {
			members = append(members, world.Member{
				ID: world.MemberID(x.ID), Name: x.Name, Learner: x.IsLearner,
				PeerURLs: canonical(x.PeerURLs), ClientURLs: canonical(x.ClientURLs),
			})
		}
		return nil
	})
	return cluster, members, err
}

// versionPatience is short, since a client port may be set up to serve no HTTP.
const versionPatience = time.Second

// ClusterVersion returns the version that the members have agreed on, such as "3.5.0", or "" if this one does not tell.
func (c *Client) ClusterVersion(ctx context.Context, clientURL string) string {
	ctx, cancel := context.WithTimeout(ctx, versionPatience)
	defer cancel()
	var versions struct {
		Cluster string `json:"etcdcluster"`
	}
	_ = c.get(ctx, clientURL, "/version", func(_ http.Header, body io.Reader) error { return json.NewDecoder(body).Decode(&versions) })
	return versions.Cluster
}

var receivedMetric = regexp.MustCompile(`^etcd_network_peer_received_bytes_total\{From="([0-9a-f]+)"\} (\S+)`)

// Received returns how many bytes a member has had from each of its peers.
func (c *Client) Received(ctx context.Context, clientURL string) (map[world.MemberID]float64, error) {
	received := map[world.MemberID]float64{}
	err := c.get(ctx, clientURL, "/metrics", func(_ http.Header, body io.Reader) error {
		lines := bufio.NewScanner(body)
		for lines.Scan() {
			var from world.MemberID
			if match := receivedMetric.FindSubmatch(lines.Bytes()); match != nil && from.UnmarshalText(match[1]) == nil {
				received[from], _ = strconv.ParseFloat(string(match[2]), 64)
			}
		}
		return lines.Err()
	})
	return received, err
}
