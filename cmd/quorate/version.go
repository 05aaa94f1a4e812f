package main

import (
	"cmp"
	"fmt"
	"regexp"
	"runtime"
	"runtime/debug"
	"strings"

	"github.com/spf13/cobra"
	etcd "go.etcd.io/etcd/api/v3/version"

	"github.com/quorate/quorate/reconciler/report"
)

// stamp is set by the Makefile to the commit, with "-dirty" if the checkout has changes.
// Go records neither in a git worktree, nor where GOFLAGS says -buildvcs=false.
var stamp string

// build says what this program was made from.
type build struct {
	FormatVersion int    `json:"formatVersion"`
	Version       string `json:"version"`
	// Commit is empty if the build did not record it.
	Commit   string `json:"commit"`
	Modified bool   `json:"modified"`
	Etcd     string `json:"builtinEtcd"`
	Go       string `json:"go"`
	Platform string `json:"platform"`
}

func thisBuild() build {
	info, _ := debug.ReadBuildInfo()
	return buildOf(cmp.Or(info, &debug.BuildInfo{}), stamp)
}

// pseudoVersion finds the commit in a module's version. A build by `go install MODULE@VERSION` records the commit nowhere else.
var pseudoVersion = regexp.MustCompile(`[-.]\d{14}-([0-9a-f]{12})$`)

func buildOf(info *debug.BuildInfo, stamp string) build {
	b := build{
		FormatVersion: report.FormatVersion, Version: cmp.Or(strings.Trim(info.Main.Version, "()"), "devel"),
		Etcd: etcd.Version, Go: runtime.Version(), Platform: runtime.GOOS + "/" + runtime.GOARCH,
	}
	b.Commit, b.Modified = strings.CutSuffix(stamp, "-dirty")
	if b.Commit != "" {
		return b
	}
	if match := pseudoVersion.FindStringSubmatch(b.Version); match != nil {
		b.Commit = match[1]
	}
	for _, setting := range info.Settings {
		switch setting.Key {
		case "vcs.revision":
			b.Commit = setting.Value
		case "vcs.modified":
			b.Modified = setting.Value == "true"
		}
	}
	return b
}

func (b build) String() string {
	commit := cmp.Or(b.Commit, "not recorded; to record the commit, build in a checkout, with make or -buildvcs=true")
	if b.Modified {
		commit += ", with changes"
	}
	return fmt.Sprintf("quorate %s\ncommit %s\nbuiltin etcd %s, %s, %s", b.Version, commit, b.Etcd, b.Go, b.Platform)
}

func (c *cli) versionCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "version", Short: "Print Quorate's version and commit, and the version of the builtin etcd", Args: atMost(0),
		RunE: func(*cobra.Command, []string) error { return c.print(thisBuild()) },
	}
	c.outputFlag(cmd)
	return cmd
}
