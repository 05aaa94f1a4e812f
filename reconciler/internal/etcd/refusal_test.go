package etcd

import (
	"context"
	"net"
	"testing"
)

// The kernel accepts connections for a listener that never does, as it does for a frozen member.
func TestAskingAFrozenMemberWhyEndsWithoutADeadline(t *testing.T) {
	frozen, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = frozen.Close() }()
	if refusal := new(Client).Refusal(t.Context(), "http://"+frozen.Addr().String(), context.DeadlineExceeded); refusal != nil {
		t.Errorf("silence is taken for %+v", refusal)
	}
}
