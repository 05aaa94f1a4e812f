package etcd

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"

	"github.com/quorate/quorate/reconciler/internal/world"
)

const maxPeerReply = 1 << 20

// peerClient uses no proxy and follows no redirect: only that address's own answer counts.
var peerClient = &http.Client{
	Transport:     &http.Transport{DisableKeepAlives: true},
	CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
}

// AskPeer asks a peer port for its cluster and its members. It answers even when the client port does not.
func AskPeer(ctx context.Context, peerURL string) (world.ClusterID, []world.Member, error) {
	address, err := hostPort(peerURL)
	if err != nil {
		return 0, nil, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+address+"/members", http.NoBody)
	if err != nil {
		return 0, nil, err
	}
	response, err := peerClient.Do(request)
	if err != nil {
		return 0, nil, err
	}
	defer func() { _ = response.Body.Close() }()

	var cluster world.ClusterID
	if err := cluster.UnmarshalText([]byte(response.Header.Get("X-Etcd-Cluster-Id"))); err != nil || cluster == 0 {
		return 0, nil, errors.New("something other than an etcd peer answers there")
	}
	var entries []struct {
		ID         uint64   `json:"id"`
		Name       string   `json:"name"`
		PeerURLs   []string `json:"peerURLs"`
		ClientURLs []string `json:"clientURLs"`
		IsLearner  bool     `json:"isLearner"`
	}
	if err := json.NewDecoder(io.LimitReader(response.Body, maxPeerReply)).Decode(&entries); err != nil {
		return 0, nil, fmt.Errorf("read its list of members: %w", err)
	}
	members := make([]world.Member, len(entries))
	for i, x := range entries {
		members[i] = world.Member{
			ID: world.MemberID(x.ID), Name: x.Name, Learner: x.IsLearner,
			PeerURLs: canonical(x.PeerURLs), ClientURLs: canonical(x.ClientURLs),
		}
	}
	return cluster, members, nil
}
