package schema

import (
	"math"
	"time"

	"github.com/quorate/quorate/schema/internal/eval"
)

// minInterval keeps a slip such as "5ms" for "5s" from flooding every member and host.
const minInterval = 100 * time.Millisecond

func (d *decoder) policy(v *eval.Value) Policy {
	policy := Policy{
		MaxPrune: MaxPrune{Members: 1, Subnets: 10}, JoinTimeout: 5 * time.Minute,
		Interval: 5 * time.Second, PruneAfter: time.Minute, RepairAfter: 10 * time.Minute,
	}
	if !d.object(v, policyFields) {
		return policy
	}
	policy.Prune = d.boolean(v.Field("prune"))
	if limits := v.Field("maxPrune"); d.object(limits, maxPruneFields) {
		if n, ok := d.integer(limits.Field("members"), 0, math.MaxInt32); ok {
			policy.MaxPrune.Members = n
		}
		if n, ok := d.integer(limits.Field("subnets"), 0, math.MaxInt32); ok {
			policy.MaxPrune.Subnets = n
		}
	}
	d.duration(v.Field("joinTimeout"), &policy.JoinTimeout, parseDuration)
	d.duration(v.Field("interval"), &policy.Interval, parseInterval)
	d.duration(v.Field("pruneAfter"), &policy.PruneAfter, parseDelay)
	d.duration(v.Field("repairAfter"), &policy.RepairAfter, parseDelay)
	return policy
}

// duration leaves the default in place if v is not set.
func (d *decoder) duration(v *eval.Value, into *time.Duration, parser func(string) (time.Duration, *flaw)) {
	if d.is(v, eval.String, `a duration such as "5m"`) {
		*into, _ = parse(d, v, parser)
	}
}

func parseDuration(text string) (time.Duration, *flaw) {
	duration, err := time.ParseDuration(text)
	if err != nil || duration <= 0 {
		return 0, invalid("is not a positive duration", `Write a number and a unit (ms, s, m or h), such as "90s" or "1h30m".`)
	}
	return duration, nil
}

func parseInterval(text string) (time.Duration, *flaw) {
	interval, bad := parseDuration(text)
	if bad == nil && interval < minInterval {
		return 0, invalid("is too short: every member and host is asked that often", `Write at least "100ms". The default is "5s".`)
	}
	return interval, bad
}

func parseDelay(text string) (time.Duration, *flaw) {
	delay, err := time.ParseDuration(text)
	if err != nil || text[0] == '-' {
		return 0, invalid("is not a duration of zero or more", `Write a number and a unit (ms, s, m or h), such as "90s", or "0s" for no wait.`)
	}
	return delay, nil
}
