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

	"github.com/quorate/quorate/reconciler/report"
)

//go:embed starter.cue.tmpl
var starterTemplate string

type starter struct {
	Name    string
	Local   bool
	Members []starterMember
}

type starterMember struct {
	Name, Address        string
	ClientPort, PeerPort int
}

type created struct {
	FormatVersion int      `json:"formatVersion"`
	Cluster       string   `json:"cluster"`
	Files         []string `json:"files"`
}

func (c created) String() string {
	return fmt.Sprintf("Wrote %s.\nNext, run `quorate plan` and `quorate apply` on that folder.", strings.Join(c.Files, " and "))
}

func (c *cli) initCommand() *cobra.Command {
	var local bool
	cmd := &cobra.Command{
		Use: "init [DIR]", Short: "Write a starter configuration", Args: atMost(1),
		RunE: func(_ *cobra.Command, args []string) error {
			dir, err := folder(args)
			if err != nil {
				return err
			}
			result, err := writeStarter(dir, local)
			if err != nil {
				return fmt.Errorf("cannot write a configuration in %s: %w", dir, err)
			}
			return c.print(result)
		},
	}
	c.outputFlag(cmd)
	cmd.Flags().BoolVar(&local, "local", false, "write a three-member lab that runs as it is, on free ports, and keeps its state in DIR/.quorate")
	return cmd
}

func writeStarter(dir string, local bool) (created, error) {
	entries, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return created{}, err
	}
	for _, entry := range entries {
		if strings.EqualFold(filepath.Ext(entry.Name()), ".cue") {
			return created{}, fmt.Errorf("it already has %s. Name a folder with no .cue files", entry.Name())
		}
	}
	s, err := newStarter(dir, local)
	if err != nil {
		return created{}, err
	}
	var content bytes.Buffer
	if err := template.Must(template.New("").Parse(starterTemplate)).Execute(&content, s); err != nil {
		return created{}, err
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return created{}, err
	}
	result := created{FormatVersion: report.FormatVersion, Cluster: s.Name, Files: []string{filepath.Join(dir, "cluster.cue")}}
	if err := writeNew(result.Files[0], content.Bytes()); err != nil || !local {
		return result, err
	}
	ignore := filepath.Join(dir, ".gitignore")
	if err := writeNew(ignore, []byte("/.quorate/\n")); !errors.Is(err, fs.ErrExist) {
		result.Files = append(result.Files, ignore)
		return result, err
	}
	return result, nil
}

func writeNew(path string, content []byte) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	if err != nil {
		return err
	}
	_, err = file.Write(content)
	return errors.Join(err, file.Close())
}

var notInName = regexp.MustCompile(`[^A-Za-z0-9]+`)

const maxStarterName = 63

// newStarter names the cluster after its folder, so that two starters do not share a state folder.
func newStarter(dir string, local bool) (starter, error) {
	absolute, err := filepath.Abs(dir)
	if err != nil {
		return starter{}, err
	}
	name := notInName.ReplaceAllString(filepath.Base(absolute), "-")
	s := starter{Name: cmp.Or(strings.Trim(name[:min(len(name), maxStarterName)], "-"), "lab"), Local: local}
	ports := []int{2379, 2380, 2479, 2480, 2579, 2580}
	if local {
		if ports, err = freePorts(len(ports)); err != nil {
			return starter{}, err
		}
	}
	for i := range len(ports) / 2 {
		s.Members = append(s.Members, starterMember{Name: fmt.Sprintf("cp%d", i+1), Address: "127.0.0.1", ClientPort: ports[2*i], PeerPort: ports[2*i+1]})
	}
	return s, nil
}

// Lab ports lie below those that the kernel gives to outgoing connections, which could take a stopped member's.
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
