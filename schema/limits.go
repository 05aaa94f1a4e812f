package schema

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"time"

	"github.com/quorate/quorate/schema/internal/child"
)

const (
	// maxNodes is a limit because CUE's time grows with the square of a struct's size.
	maxNodes = 10_000
	// maxWait ends an evaluation that gets too little processor time to reach its limit.
	maxWait = 45 * time.Second
	// codeNotEvaluated is the one problem that the machine causes, and not the files.
	codeNotEvaluated = "not-evaluated"
)

// evaluationLimits are many times what maxNodes nodes need. docs/reference/configuration.md states them.
var evaluationLimits = child.Limits{CPU: 10 * time.Second, Memory: 1 << 30, Stack: 256 << 20, Answer: 64 << 20}

var evaluator = child.Function[Files, packed]{Name: "quorate-evaluate-cue", Run: evaluateAndPack}

func init() { evaluator.Serve() }

// evaluateWithin evaluates and checks the files in a child process, so that no files can crash or stall the caller.
func evaluateWithin(ctx context.Context, limits child.Limits, files Files) outcome {
	ctx, cancel := context.WithTimeoutCause(ctx, maxWait, fmt.Errorf("this machine is too busy to finish within %s", maxWait))
	defer cancel()
	result, err := evaluator.Call(ctx, limits, files)
	if err != nil {
		return outcome{Problems: []Problem{evaluationProblem(err, limits)}}
	}
	return result.unpack()
}

func evaluationProblem(err error, limits child.Limits) Problem {
	const growth = "Look in the latest change for a loop, a list.Range or a Repeat that is larger than was meant, or for values that multiply through references."
	tooLarge := func(excess, remedy string) Problem {
		return Problem{Code: "too-large", Message: "evaluating the files " + excess + ", which is the limit", Remedy: remedy}
	}
	switch {
	case errors.Is(err, child.ErrCPU):
		return tooLarge(fmt.Sprintf("takes more than %s of processor time", limits.CPU), growth)
	case errors.Is(err, child.ErrMemory):
		return tooLarge(fmt.Sprintf("needs more than %d MiB of memory", limits.Memory>>20), growth)
	case errors.Is(err, child.ErrAnswer):
		return tooLarge(fmt.Sprintf("gives more than %d MiB of settings or mistakes", limits.Answer>>20), growth)
	case errors.Is(err, child.ErrStack):
		return tooLarge(fmt.Sprintf("needs more than %d MiB of stack", limits.Stack>>20),
			"Look in the latest change for a definition that refers to itself, or for a very long chain of operators or references.")
	case errors.Is(err, child.ErrCrash):
		return Problem{Code: "cue", Message: "the files cannot be evaluated: " + err.Error(),
			Remedy: "Undo the latest change, or write that change in another way. Please report the files as a bug."}
	}
	return Problem{Code: codeNotEvaluated, Message: "the process that evaluates the files did not finish: " + err.Error(),
		Remedy: "Check that this machine has memory and processor time to spare. If so, look in the latest change for a value that is far too large."}
}

// packed is an outcome on its way from the child. encoding/gob would give each of thousands of nodes its own copy of
// the TLS, settings and cleanup that it inherits. So a node leaves those out if they equal the previous member's.
type packed struct {
	Outcome outcome
	// Repeats maps the index of each node that leaves them out to the index of the node that has them.
	Repeats map[int]int
}

func evaluateAndPack(files Files) packed {
	p := packed{evaluate(files), map[int]int{}}
	if p.Outcome.Config == nil {
		return p
	}
	var kept *Etcd
	var keptAt int
	for i, n := range p.Outcome.Config.Nodes {
		switch e := n.Etcd; {
		case e == nil:
		case kept != nil && samePointee(e.TLS, kept.TLS) && maps.Equal(e.Settings, kept.Settings) && reflect.DeepEqual(e.Cleanup, kept.Cleanup):
			e.TLS, e.Settings, e.Cleanup, p.Repeats[i] = nil, nil, nil, keptAt
		default:
			kept, keptAt = e, i
		}
	}
	return p
}

func (p packed) unpack() outcome {
	for i, keptAt := range p.Repeats {
		e, kept := p.Outcome.Config.Nodes[i].Etcd, p.Outcome.Config.Nodes[keptAt].Etcd
		e.TLS, e.Settings, e.Cleanup = kept.TLS, kept.Settings, kept.Cleanup
	}
	return p.Outcome
}
