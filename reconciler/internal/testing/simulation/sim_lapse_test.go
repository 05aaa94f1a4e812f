package simulation

import "github.com/quorate/quorate/reconciler/internal/world"

// lapse is a request that fails. Its verb says how much of it takes effect all the same: everything, nothing or the first half.
type lapse struct {
	verb string
	// final has it end in an error that the loop holds against the step. Otherwise it times out, and is simply planned again.
	final bool
}

const (
	timedOut  = "it timed out"
	brokenOff = "the connection was reset"
)

// send is one request, of which the caller learns only the error.
func (s *sim) send(step world.Step) (refusal string) {
	if work := world.PayloadOf[world.HostWork](step); work != nil {
		return s.sendWork(step, work)
	}
	if refusal := s.checkChores(step); refusal != "" {
		return refusal
	}
	s.tally[stepped]++
	if step.Subnet() != nil {
		s.tally[subnetSteps]++
	}
	if step.Waiting != "" || step.Memory() != nil {
		return s.doSafely(step, s.do)
	}
	l, lapses := s.lapses[s.requests]
	if s.requests++; !lapses {
		return s.doSafely(step, s.do)
	}
	s.logf("      %s", l.verb)
	switch {
	case l.verb == "lose reply":
		s.tally[failedInEffect]++
		s.doSafely(step, s.do)
	case l.verb == "cut short" && step.Host() != nil:
		s.tally[failedHalfway]++
		s.doSafely(step, s.doHalf)
	default:
		s.tally[failedOutright]++
	}
	if s.surprised = true; l.final {
		return brokenOff
	}
	return timedOut
}

// doHalf stops the etcd on a host, and gets no further than the marker.
func (s *sim) doHalf(step world.Step) (refusal string) {
	h := s.machine(step.Host().HostSpec.DataDir)
	if h.etcd = nil; step.Host().Launch != nil {
		h.marker = step.Host().Marker
	}
	return ""
}
