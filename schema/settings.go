package schema

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/quorate/quorate/schema/internal/eval"
)

var flagPattern = regexp.MustCompile(`^[a-z][a-z0-9]*(-[a-z0-9]+)*$`)

// ownedFlags would change a member's identity, place or cluster behind Quorate's back.
var ownedFlags = []struct {
	pattern *regexp.Regexp
	remedy  string
}{
	{regexp.MustCompile(`^name$`), "Set `name` under the node's own `etcd` instead."},
	{regexp.MustCompile(`^(data|wal)-dir$`), "Set dataDir or walDir instead."},
	{regexp.MustCompile(`-urls$`), "Set the ports, or the URLs under the node's own `etcd`, instead."},
	{
		regexp.MustCompile(`^(initial-cluster.*|discovery.*|force-new-cluster.*|proxy.*)$`),
		"Remove it. Quorate works out the membership from `nodes`.",
	},
	{
		regexp.MustCompile(`^(.*-)?((cert|key|ca|crl)-file|auto-tls|cert-auth)$`),
		"Remove it. Quorate sets up mutual TLS from `etcd.tls`.",
	},
	{
		regexp.MustCompile(`^(config-file|enable-log-rotation|log-rotation-config-json|version|help)$`),
		"Remove it. Quorate starts etcd and keeps its log.",
	},
}

var (
	// tlsFlags look like owned ones, but etcd.tls has no field for them. With a CA file, which it
	// always sets, etcd demands a certificate whatever the last two say.
	tlsFlags = []string{"client-crl-file", "peer-crl-file", "client-cert-auth", "peer-client-cert-auth"}
	// logFlags are owned only by the process runner, which keeps the log.
	logFlags = []string{"log-outputs", "log-output"}
)

// commonFlags are only for catching typos. Any other flag may exist in some
// version of etcd, and is passed on.
var commonFlags = []string{
	"auto-compaction-mode", "auto-compaction-retention", "backend-batch-interval", "backend-batch-limit",
	"election-timeout", "enable-pprof", "feature-gates", "grpc-keepalive-interval", "grpc-keepalive-min-time",
	"grpc-keepalive-timeout", "heartbeat-interval", "log-format", "log-level", "max-learners", "max-request-bytes",
	"max-snapshots", "max-txn-ops", "max-wals", "pre-vote", "quota-backend-bytes", "snapshot-count", "unsafe-no-fsync",
}

func (d *decoder) settings(v *eval.Value) map[string]placed[string] {
	if !d.is(v, eval.Struct, `a struct of etcd's flags, such as {"heartbeat-interval": 250}`) {
		return nil
	}
	settings := map[string]placed[string]{}
	for _, setting := range v.Children {
		d.checkFlag(setting)
		switch setting.Kind {
		case eval.String, eval.Int, eval.Float, eval.Bool:
			if strings.ContainsFunc(setting.Text, unicode.IsControl) {
				d.fail(setting, "invalid-value", quote(setting.Text)+" holds a line break or another control character", "Remove it.")
			}
			settings[setting.Name] = placed[string]{setting.Text, setting}
		default:
			d.is(setting, eval.String, "a string, a number, true or false")
		}
	}
	return settings
}

func (d *decoder) checkFlag(setting *eval.Value) {
	name := setting.Name
	if !flagPattern.MatchString(name) {
		guess := strings.TrimPrefix(strings.ReplaceAll(strings.ToLower(strings.TrimLeft(name, "-")), "_", "-"), "etcd-")
		if near := nearest(guess, commonFlags); near != "" {
			guess = near
		}
		remedy := `Write it as in "heartbeat-interval".`
		if flagPattern.MatchString(guess) {
			remedy = fmt.Sprintf("Did you mean %q?", guess)
		}
		d.fail(setting, "invalid-value", "a setting is named like etcd's flag: in lower case, with dashes only between words", remedy)
		return
	}
	if slices.Contains(tlsFlags, name) || slices.Contains(logFlags, name) {
		return
	}
	for _, owned := range ownedFlags {
		if owned.pattern.MatchString(name) {
			d.fail(setting, "owned-setting", "Quorate owns this flag, so it cannot be a setting", owned.remedy)
			return
		}
	}
	if slices.Contains(commonFlags, name) {
		return
	}
	if near := nearest(name, commonFlags); near != "" {
		d.warn(setting, "unknown-setting", "this looks like a typo, and etcd does not start with a flag it lacks", fmt.Sprintf("Did you mean %q?", near))
	}
}

func (d *decoder) checkLogFlags(n *node) {
	for _, name := range logFlags {
		if setting, set := n.member.settings[name]; set && n.Etcd.Runner == RunnerProcess && !n.member.adrift {
			d.fail(setting.at, "owned-setting", `Quorate owns this flag where the runner is "process", since it keeps the log`,
				"Remove it, or set it only under the nodes that have another runner.")
		}
	}
}
