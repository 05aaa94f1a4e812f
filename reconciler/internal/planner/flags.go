package planner

import (
	"slices"
	"strings"
)

// span is the first and the last minor version of etcd that have a flag.
type span struct{ first, last int }

// surveyedPatch is the release of each minor version that flagSpans was taken from.
var surveyedPatch = map[int]int{4: 23, 5: 36, 6: 17, 7: 4}

// flagSpans has the flags that can be settings. It stands in for a program that cannot be asked.
var flagSpans = indexFlags(map[span]string{
	{4, 4}: `debug experimental-backend-bbolt-freelist-type log-output log-package-levels`,
	{4, 5}: `enable-v2 experimental-enable-v2v3`,
	{4, 6}: `experimental-compaction-batch-limit experimental-corrupt-check-time experimental-enable-lease-checkpoint
		experimental-enable-lease-checkpoint-persist experimental-initial-corrupt-check
		experimental-peer-skip-client-san-verification experimental-warning-apply-duration
		experimental-watch-progress-notify-interval`,
	{4, 7}: `auth-token auth-token-ttl auto-compaction-mode auto-compaction-retention backend-batch-interval backend-batch-limit
		bcrypt-cost cipher-suites client-cert-allowed-hostname client-cert-auth client-crl-file cors election-timeout
		enable-grpc-gateway enable-pprof grpc-keepalive-interval grpc-keepalive-min-time grpc-keepalive-timeout
		heartbeat-interval host-whitelist initial-election-tick-advance log-level log-outputs logger max-concurrent-streams
		max-request-bytes max-snapshots max-txn-ops max-wals metrics peer-cert-allowed-cn peer-cert-allowed-hostname
		peer-client-cert-auth peer-crl-file pre-vote quota-backend-bytes snapshot-count strict-reconfig-check unsafe-no-fsync`,
	{5, 6}: `experimental-bootstrap-defrag-threshold-megabytes experimental-compact-hash-check-enabled
		experimental-compact-hash-check-time experimental-compaction-sleep-interval experimental-distributed-tracing-address
		experimental-distributed-tracing-instance-id experimental-distributed-tracing-sampling-rate
		experimental-distributed-tracing-service-name experimental-downgrade-check-time experimental-enable-distributed-tracing
		experimental-memory-mlock experimental-snapshot-catchup-entries experimental-stop-grpc-service-on-defrag
		experimental-txn-mode-write-with-shared-buffer`,
	{5, 7}: `backend-bbolt-freelist-type raft-read-timeout raft-write-timeout self-signed-cert-validity socket-reuse-address
		socket-reuse-port tls-max-version tls-min-version v2-deprecation`,
	{6, 6}: `experimental-warning-unary-request-duration`,
	{6, 7}: `bootstrap-defrag-threshold-megabytes compact-hash-check-time compaction-batch-limit compaction-sleep-interval
		corrupt-check-time distributed-tracing-address distributed-tracing-instance-id distributed-tracing-sampling-rate
		distributed-tracing-service-name downgrade-check-time enable-distributed-tracing feature-gates log-format max-learners
		memory-mlock peer-skip-client-san-verification snapshot-catchup-entries warning-apply-duration
		warning-unary-request-duration watch-progress-notify-interval`,
})

func indexFlags(lists map[span]string) map[string]span {
	spans := map[string]span{}
	for s, list := range lists {
		for name := range strings.FieldsSeq(list) {
			spans[name] = s
		}
	}
	return spans
}

// undocumented are the flags that some release accepts, and leaves out of its help.
var undocumented = []string{
	"enable-grpc-gateway", "experimental-enable-lease-checkpoint-persist", "experimental-snapshot-catchup-entries", "log-output", "unsafe-no-fsync",
}

// featureGates took the place of these flags in 3.6.
var featureGates = map[string]string{
	"experimental-stop-grpc-service-on-defrag":       "StopGRPCServiceOnDefrag",
	"experimental-initial-corrupt-check":             "InitialCorruptCheck",
	"experimental-compact-hash-check-enabled":        "CompactHashCheck",
	"experimental-txn-mode-write-with-shared-buffer": "TxnModeWriteWithSharedBuffer",
	"experimental-enable-lease-checkpoint":           "LeaseCheckpoint",
	"experimental-enable-lease-checkpoint-persist":   "LeaseCheckpointPersist",
}

// The flags whose values have one form in every version, without the prefix "experimental-".
var (
	countFlags = strings.Fields(`auth-token-ttl backend-batch-limit bcrypt-cost bootstrap-defrag-threshold-megabytes compaction-batch-limit
		distributed-tracing-sampling-rate election-timeout heartbeat-interval max-concurrent-streams max-learners max-request-bytes
		max-snapshots max-txn-ops max-wals quota-backend-bytes self-signed-cert-validity snapshot-catchup-entries snapshot-count`)
	durationFlags = strings.Fields(`backend-batch-interval compact-hash-check-time compaction-sleep-interval corrupt-check-time
		downgrade-check-time grpc-keepalive-interval grpc-keepalive-min-time grpc-keepalive-timeout raft-read-timeout
		raft-write-timeout warning-apply-duration warning-unary-request-duration watch-progress-notify-interval`)
	switchFlags = strings.Fields(`client-cert-auth compact-hash-check-enabled debug enable-distributed-tracing enable-grpc-gateway
		enable-lease-checkpoint enable-lease-checkpoint-persist enable-pprof enable-v2 initial-corrupt-check initial-election-tick-advance
		memory-mlock peer-client-cert-auth peer-skip-client-san-verification pre-vote socket-reuse-address socket-reuse-port
		stop-grpc-service-on-defrag strict-reconfig-check txn-mode-write-with-shared-buffer unsafe-no-fsync`)
)

// flagsOf returns the flags of a minor version, sorted. For 0, it returns those of any.
func flagsOf(version int) []string {
	var names []string
	for name, s := range flagSpans {
		if s.includes(version) {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

// includes is true for 0, the version that is not known.
func (s span) includes(version int) bool {
	return version == 0 || s.first <= version && version <= s.last
}

// nearestFlag returns the name that was most likely meant, or "".
func nearestFlag(name string, known []string) string {
	best, least := "", min(len(name)/3, 3)+1
	for _, candidate := range known {
		if d := distance(name, candidate); d < least {
			best, least = candidate, d
		}
	}
	return best
}

// distance counts the letters that must be added, dropped or replaced to make one word the other.
func distance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0]++
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
