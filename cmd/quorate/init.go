package main

import (
	"bytes"
	"cmp"
	_ "embed" // For the starter configuration.
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"text/template"

	"github.com/spf13/cobra"

	"github.com/quorate/quorate/reconciler"
	"github.com/quorate/quorate/reconciler/report"
)

//go:embed starter.cue.tmpl
var starterTemplate string

type starter struct {
	Name       string
	Local, TLS bool
	Members    []starterMember
}

type starterMember struct {
	Name, Address        string
	ClientPort, PeerPort int
}

type created struct {
	FormatVersion int      `json:"formatVersion"`
	Cluster       string   `json:"cluster"`
	Files         []string `json:"files"`
	ready         bool
	dir           string
}

func (c created) String() string {
	next := "Next, run"
	if !c.ready {
		next = "Next, put your hosts' addresses and a release of etcd in cluster.cue. Then run"
	}
	return fmt.Sprintf("Wrote %s.\n%s %s and %s.", strings.Join(c.Files, ", "), next, report.Command("plan", c.dir), report.Command("apply", c.dir))
}

func (c *cli) initCommand() *cobra.Command {
	var local, tls bool
	cmd := &cobra.Command{
		Use: "init [DIR]", Short: "Write a starter configuration", Args: atMost(1),
		Long:    "Write a starter configuration and a new certificate authority, for members that run under systemd\non hosts that Quorate reaches over SSH.",
		Example: "  quorate init --local lab && quorate apply lab",
		RunE: func(_ *cobra.Command, args []string) error {
			dir, err := folder(args)
			if err != nil {
				return err
			}
			result, err := writeStarter(dir, local, tls || !local)
			if err != nil {
				return fmt.Errorf("cannot write a configuration in %s: %w", dir, err)
			}
			return c.print(result)
		},
	}
	c.outputFlag(cmd)
	cmd.Flags().BoolVar(&local, "local", false, "instead write a lab of three members on free ports of this machine; the lab needs no edits, and keeps its state in DIR/.quorate")
	cmd.Flags().BoolVar(&tls, "tls", false, "create a certificate authority for a --local lab too")
	return cmd
}

func writeStarter(dir string, local, tls bool) (created, error) {
	entries, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return created{}, err
	}
	for _, entry := range entries {
		if strings.EqualFold(filepath.Ext(entry.Name()), ".cue") {
			return created{}, fmt.Errorf("the folder already has %s. Name a folder with no .cue files", entry.Name())
		}
	}
	s, err := newStarter(dir, local)
	if err != nil {
		return created{}, err
	}
	s.TLS = tls
	var content bytes.Buffer
	if err := template.Must(template.New("").Parse(starterTemplate)).Execute(&content, s); err != nil {
		return created{}, err
	}
	files := []newFile{{"cluster.cue", content.Bytes(), 0o644}}
	if tls {
		certificate, key, err := reconciler.NewAuthority(s.Name)
		if err != nil {
			return created{}, err
		}
		files = append(files, newFile{"pki/.gitignore", []byte("*.key\n"), 0o644}, newFile{"pki/ca.crt", certificate, 0o644}, newFile{"pki/ca.key", key, 0o600})
	}
	if _, err := os.Lstat(filepath.Join(dir, ".gitignore")); local && err != nil {
		files = append(files, newFile{".gitignore", []byte("/.quorate/\n"), 0o644})
	}
	paths, err := writeAll(dir, files)
	return created{FormatVersion: report.FormatVersion, Cluster: s.Name, Files: paths, ready: local, dir: dir}, err
}

type newFile struct {
	name    string
	content []byte
	mode    fs.FileMode
}

// writeAll writes nothing if one of the files exists.
func writeAll(dir string, files []newFile) ([]string, error) {
	paths := make([]string, len(files))
	for i, f := range files {
		paths[i] = filepath.Join(dir, f.name)
		if _, err := os.Lstat(paths[i]); err == nil {
			return nil, fmt.Errorf("the folder already has %s. Move that file away, or name another folder", f.name)
		}
	}
	for i, f := range files {
		if err := os.MkdirAll(filepath.Dir(paths[i]), 0o755); err != nil {
			return nil, err
		}
		file, err := os.OpenFile(paths[i], os.O_WRONLY|os.O_CREATE|os.O_EXCL, f.mode)
		if err != nil {
			return nil, err
		}
		_, err = file.Write(f.content)
		if err := cmp.Or(err, file.Close()); err != nil {
			return nil, err
		}
	}
	return paths, nil
}

var notInName = regexp.MustCompile(`[^A-Za-z0-9]+`)

const (
	maxStarterName = 63
	starterMembers = 3
)

// newStarter names the cluster after its folder, so that two starters do not share a state folder.
func newStarter(dir string, local bool) (starter, error) {
	absolute, err := filepath.Abs(dir)
	if err != nil {
		return starter{}, err
	}
	name := notInName.ReplaceAllString(filepath.Base(absolute), "-")
	s := starter{Name: cmp.Or(strings.Trim(name[:min(len(name), maxStarterName)], "-"), "lab"), Local: local}
	for i := range starterMembers {
		member := starterMember{Name: fmt.Sprintf("cp%d", i+1), Address: fmt.Sprintf("192.0.2.%d", 11+i)}
		s.Members = append(s.Members, member)
	}
	if !local {
		return s, nil
	}
	ports, err := freePorts(2 * starterMembers)
	for i := range len(ports) / 2 {
		s.Members[i].Address, s.Members[i].ClientPort, s.Members[i].PeerPort = "127.0.0.1", ports[2*i], ports[2*i+1]
	}
	return s, err
}

// A lab's ports lie below those that the kernel gives to outgoing connections, so that no connection takes the port of a stopped member.
const (
	firstLabPort = 20000
	labPorts     = 10000
)

// freePorts begins at a random place, since the ports of a lab that is stopped look free.
func freePorts(n int) ([]int, error) {
	var ports []int
	var last error
	for i, start := 0, rand.IntN(labPorts); i < labPorts && len(ports) < n; i++ {
		port := firstLabPort + (start+i)%labPorts
		listener, err := net.ListenTCP("tcp4", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: port})
		if err == nil {
			ports, err = append(ports, port), listener.Close()
		}
		last = cmp.Or(err, last)
	}
	if len(ports) < n {
		return nil, fmt.Errorf("fewer than %d ports from %d are free on 127.0.0.1: %w", n, firstLabPort, last)
	}
	return ports, nil
}
