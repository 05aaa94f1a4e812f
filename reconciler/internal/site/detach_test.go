package site

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/quorate/quorate/reconciler/internal/world"
)

func TestAHungCallIsLeftBehindOnce(t *testing.T) {
	t.Parallel()
	subject := t.TempDir()
	synctest.Test(t, func(t *testing.T) {
		calls, mended := make(chan struct{}, 9), make(chan struct{})
		ask := func() (world.Host, error) {
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			return detach(ctx, subject, func() world.Host {
				calls <- struct{}{}
				<-mended
				return world.Host{Fence: 1}
			})
		}
		for range 3 {
			if _, err := ask(); !errors.Is(err, context.DeadlineExceeded) || len(calls) != 1 {
				t.Errorf("got %v, with %d calls hanging", err, len(calls))
			}
		}
		close(mended)
		if found, err := ask(); found.Fence != 1 {
			t.Errorf("once the disk answers, got %+v, %v", found, err)
		}
	})
}
