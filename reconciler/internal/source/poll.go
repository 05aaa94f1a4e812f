package source

import (
	"context"
	"errors"
	"sync"
	"time"
)

// poll fetches and judges the tip, and reports whether it got to the end.
func (b *branch) poll(ctx context.Context) bool {
	began := time.Now()
	// Damage that only the judging brings to light is mended in a second pass.
	for range 2 {
		if !b.fetchUnlessCut(ctx) {
			return false
		}
		if b.judge(ctx); b.damage == nil || b.outage != nil {
			break
		}
	}
	b.post(func(s *State) { s.PolledAt = began })
	return true
}

// fetchUnlessCut fetches, and reports false if Refresh, a new anchor or the end of ctx cut that short.
func (b *branch) fetchUnlessCut(ctx context.Context) bool {
	ctx, cut := context.WithCancel(ctx)
	graceOver := time.After(b.grace)
	var listener sync.WaitGroup
	listener.Go(func() {
		var refresh signal
		for {
			select {
			case <-ctx.Done():
				return
			case <-graceOver:
				refresh = b.refresh
				continue
			// Each is put back for Run to act on, since the fetch may have just ended by itself.
			case <-refresh:
				b.refresh.raise()
			case <-b.reanchored:
				b.reanchored.raise()
			}
			cut()
			return
		}
	})
	began, anchor := time.Now(), b.currentAnchor()
	h, err := b.fetch(ctx)
	wasCut := ctx.Err() != nil
	cut()
	listener.Wait()
	if wasCut {
		b.grace = min(2*b.grace, fetchTimeout)
		return false
	}
	b.grace, b.outage = firstGrace, b.outageOf(h, err)
	if b.outage == nil {
		b.fetchedFor = anchor.commit
		b.post(func(s *State) { s.CheckedAt, s.Branch = began, h.branch })
	}
	return true
}

// fetch brings the clone's tip up to date, and makes the clone anew if it must.
func (b *branch) fetch(ctx context.Context) (head, error) {
	if err := b.cache.hold(); err != nil {
		return head{}, &cloneError{err}
	}
	h, err := ask(ctx, &b.remote, b.opts.Branch, b.askTimeout)
	if err != nil || h.id == "" {
		return h, err
	}
	rebuild := b.damage != nil || !exists(b.clone.dir)
	switch {
	case rebuild:
	case b.clone.commitAt(ctx, tipRef) != h.id:
		b.untidy = true
		if err = b.clone.fetch(ctx, b.remote.url, h.ref, tipRef); ctx.Err() != nil || errors.Is(err, errNoAnswer) {
			return h, err
		}
		// The remote has just answered, so the fault may well be the clone's.
		rebuild = err != nil
	case b.untidy:
		// Packing waits for a poll that brings nothing, so that no commit waits for it.
		b.untidy = false
		b.clone.tidy(ctx)
	}
	if rebuild {
		good := ""
		if commit := b.State().Commit; commit != nil {
			good = commit.ID
		}
		if err := b.clone.rebuild(ctx, h, good); err != nil {
			return h, err
		}
		b.damage = nil
	}
	b.cache.record.Branch = h.branch
	if err := b.cache.save(time.Now()); err != nil {
		return h, &cloneError{err}
	}
	return h, nil
}
