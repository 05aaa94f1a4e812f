package observe

import (
	"context"
	"time"

	"github.com/quorate/quorate/reconciler/internal/power"
	"github.com/quorate/quorate/reconciler/internal/world"
)

// Background holds the slow reads that may outlast the observation that started them: those of the API server,
// the BMCs, the machines' ports, the backup folder and the members' logs. It serves one observation at a time.
type Background struct {
	life context.Context

	nodes slowCalls[listedNodes]
	ports cachedReadings[map[string]world.PortAnswer]
	power cachedReadings[world.PowerReading]
	unfit cachedReadings[map[string]string]
	bmcs  power.Client

	subnets apiSubnets
	clients clientReads
	// backups allows one listing of a folder at a time, because nothing can end a listing that hangs on a dead mount.
	backups slowCalls[world.Backups]
	bucket  slowCalls[listedBucket]
	// v2Files keeps whether a member's files hold v2 keys. Finding out means reading its log, and an apply observes ten times a second.
	v2Files cachedAnswer[world.ClusterID, world.V2Data]

	// observedOnce is true after the first observation, which for some commands is the only one.
	observedOnce bool
}

// NewBackground returns a Background whose reads end with life.
func NewBackground(life context.Context) *Background {
	b := &Background{life: life}
	b.nodes.failed = func(l listedNodes) bool { return l.err != nil }
	b.subnets.reads.failed = func(s world.SubnetStore) bool { return s.Unknown != "" }
	b.backups.patience, b.backups.failed = hostPatience, func(l world.Backups) bool { return l.Unknown != "" }
	b.bucket.patience, b.bucket.failed = readTimeout, func(l listedBucket) bool { return l.err != nil }
	return b
}

// logoutPatience is longer than a cancelled reading of a BMC takes to log out.
const logoutPatience = time.Second

// Wait gives the readings of BMCs time to log out. Call it after life has ended.
// A BMC allows few sessions, and a session that a command leaves open takes long to expire.
func (b *Background) Wait() {
	ended := make(chan struct{})
	go func() {
		b.power.working.Wait()
		close(ended)
	}()
	select {
	case <-ended:
	case <-time.After(logoutPatience):
	}
}
