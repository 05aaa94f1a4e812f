package remote_test

import (
	"context"
	"io"

	"github.com/quorate/quorate/reconciler/internal/world"
)

func (u unreachable) Stream(ctx context.Context, target world.SSH, script string, _ io.Reader, _ io.Writer) error {
	_, err := u.Run(ctx, target, script)
	return err
}
