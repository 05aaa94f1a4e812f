package setup

import "strings"

// kind is how a flag takes its value.
type kind int

const (
	unknown kind = iota
	text
	boolean
	// duration is written in nanoseconds in a configuration file.
	duration
)

// kinds has the flags of etcd 3.2 to 3.7, without the prefix "experimental-" that many began with.
var kinds = index(map[kind]string{
	boolean: `auto-tls client-cert-auth compact-hash-check-enabled debug discovery-insecure-skip-tls-verify
		discovery-insecure-transport enable-distributed-tracing enable-grpc-gateway enable-lease-checkpoint
		enable-lease-checkpoint-persist enable-log-rotation enable-pprof enable-v2 force-new-cluster initial-corrupt-check
		initial-election-tick-advance memory-mlock peer-auto-tls peer-client-cert-auth peer-skip-client-san-verification
		pre-vote socket-reuse-address socket-reuse-port stop-grpc-service-on-defrag strict-reconfig-check
		txn-mode-write-with-shared-buffer unsafe-no-fsync`,
	duration: `backend-batch-interval compact-hash-check-time compaction-sleep-interval corrupt-check-time
		downgrade-check-time grpc-keepalive-interval grpc-keepalive-min-time grpc-keepalive-timeout raft-read-timeout
		raft-write-timeout warning-apply-duration warning-unary-request-duration watch-progress-notify-interval`,
	text: `advertise-client-urls auth-token auth-token-ttl auto-compaction-mode auto-compaction-retention
		backend-batch-limit backend-bbolt-freelist-type bcrypt-cost bootstrap-defrag-threshold-megabytes ca-file cert-file
		cipher-suites client-cert-allowed-hostname client-cert-file client-crl-file client-key-file compaction-batch-limit
		config-file cors data-dir discovery discovery-cacert discovery-cert discovery-dial-timeout discovery-endpoints
		discovery-fallback discovery-keepalive-time discovery-keepalive-timeout discovery-key discovery-password
		discovery-proxy discovery-request-timeout discovery-srv discovery-srv-name discovery-token discovery-user
		distributed-tracing-address distributed-tracing-instance-id distributed-tracing-sampling-rate
		distributed-tracing-service-name election-timeout enable-v2v3 feature-gates heartbeat-interval host-whitelist
		initial-advertise-peer-urls initial-cluster initial-cluster-state initial-cluster-token key-file
		listen-client-http-urls listen-client-urls listen-metrics-urls listen-peer-urls log-format log-level log-output
		log-outputs log-package-levels log-rotation-config-json logger max-concurrent-streams max-learners
		max-request-bytes max-snapshots max-txn-ops max-wals metrics name peer-ca-file peer-cert-allowed-cn
		peer-cert-allowed-hostname peer-cert-file peer-client-cert-file peer-client-key-file peer-crl-file peer-key-file
		peer-trusted-ca-file proxy proxy-dial-timeout proxy-failure-wait proxy-read-timeout proxy-refresh-interval
		proxy-write-timeout quota-backend-bytes self-signed-cert-validity snapshot-catchup-entries snapshot-count
		tls-max-version tls-min-version trusted-ca-file v2-deprecation wal-dir`,
})

func index(lists map[kind]string) map[string]kind {
	byName := map[string]kind{}
	for k, list := range lists {
		for _, name := range strings.Fields(list) {
			byName[name] = k
		}
	}
	return byName
}

func kindOf(flag string) kind {
	return kinds[strings.TrimPrefix(flag, "experimental-")]
}
