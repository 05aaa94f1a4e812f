package main

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/quorate/quorate/reconciler"
	"github.com/quorate/quorate/reconciler/report"
)

type createdAuthority struct {
	FormatVersion int `json:"formatVersion"`
	// CertFile and KeyFile are relative to the configuration's folder.
	CertFile string   `json:"certFile"`
	KeyFile  string   `json:"keyFile"`
	Files    []string `json:"files"`
	dir      string
}

func (c createdAuthority) String() string {
	return fmt.Sprintf("Wrote %s. No member has been touched.\nTo use this authority, put the line below in the files, in place of any issuer that they name. Then run %s and %s.\n\n  etcd: tls: issuer: {certFile: %q, keyFile: %q}",
		strings.Join(c.Files, ", "), report.Command("plan", c.dir), report.Command("apply", c.dir), c.CertFile, c.KeyFile)
}

func (c *cli) authorityCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "authority [DIR]", Short: "Create a new certificate authority in a configuration's folder", Args: atMost(1),
		Long: `Create a new certificate authority in DIR/pki, to turn TLS on or to replace the issuer.

The authority lasts ten years. The command overwrites no file, and does not touch the cluster.`,
		RunE: func(_ *cobra.Command, args []string) error {
			dir, err := folder(args)
			if err != nil {
				return err
			}
			result, err := writeAuthority(dir)
			if err != nil {
				return fmt.Errorf("cannot create an authority in %s: %w", dir, err)
			}
			return c.print(result)
		},
	}
	c.outputFlag(cmd)
	return cmd
}

// writeAuthority does not load the files, since they may already name the authority that is to be created, or be in the middle of an edit.
func writeAuthority(dir string) (createdAuthority, error) {
	entries, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return createdAuthority{}, errors.New("the folder does not exist. Name the configuration's folder")
	} else if err != nil {
		return createdAuthority{}, err
	}
	if !slices.ContainsFunc(entries, func(entry fs.DirEntry) bool { return filepath.Ext(entry.Name()) == ".cue" }) {
		return createdAuthority{}, fmt.Errorf("the folder has no .cue file. Name the configuration's folder, or start a new configuration with %s", report.Command("init", dir))
	}
	s, err := newStarter(dir, false)
	if err != nil {
		return createdAuthority{}, err
	}
	// The time tells this authority from the former one in plans and in status. A common name has at most 64 characters.
	certificate, key, err := reconciler.NewAuthority(fmt.Sprintf("%.32s %s", s.Name, time.Now().UTC().Format(time.DateTime)))
	if err != nil {
		return createdAuthority{}, err
	}
	taken := func(name string) bool {
		_, err := os.Lstat(filepath.Join(dir, name))
		return err == nil
	}
	base := "pki/ca"
	for n := 2; taken(base+".crt") || taken(base+".key"); n++ {
		base = fmt.Sprintf("pki/ca-%d", n)
	}
	if err := ignoreKeys(filepath.Join(dir, "pki")); err != nil {
		return createdAuthority{}, err
	}
	paths, err := writeAll(dir, []newFile{{base + ".crt", certificate, 0o644}, {base + ".key", key, 0o600}})
	return createdAuthority{FormatVersion: report.FormatVersion, CertFile: base + ".crt", KeyFile: base + ".key", Files: paths, dir: dir}, err
}

// ignoreKeys keeps the keys in that folder out of git.
func ignoreKeys(dir string) error {
	path := filepath.Join(dir, ".gitignore")
	content, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) || slices.Contains(strings.Fields(string(content)), "*.key") {
		return err
	}
	if len(content) > 0 && content[len(content)-1] != '\n' {
		content = append(content, '\n')
	}
	return cmp.Or(os.MkdirAll(dir, 0o755), os.WriteFile(path, append(content, "*.key\n"...), 0o644))
}
