package source

import (
	"context"
	"errors"

	"github.com/quorate/quorate/schema"
)

// OpenFolder loads the configuration in dir.
func OpenFolder(_ context.Context, dir string, _ func() (schema.Files, error)) (Source, error) {
	config, err := schema.Load(dir)
	if err != nil {
		return nil, err
	}
	return Fixed(config), nil
}

// OpenGit refuses every repository.
func OpenGit(_ context.Context, _ GitOptions) (Source, error) {
	return nil, errors.New("this build cannot follow a git branch. Watch a checkout of it")
}

// Describe knows no commit.
func Describe(_ context.Context, _ schema.Files) *Commit { return nil }
