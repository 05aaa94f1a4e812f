package host

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"path"
	"strconv"
	"strings"
	"time"

	"github.com/quorate/quorate/reconciler/internal/host/shell"
	"github.com/quorate/quorate/reconciler/internal/host/tlsfile"
	"github.com/quorate/quorate/reconciler/internal/world"
)

// Clients is the part of a Driver that concerns the programs which use the cluster.
type Clients interface {
	// Sockets lists a host's connections at the members' client ports, and its kube-apiservers. It changes nothing.
	Sockets(ctx context.Context, query SocketQuery) (SocketTable, error)
	// ReadClient reads a declared client's folder, and changes nothing. cluster is the cluster's name.
	ReadClient(ctx context.Context, dir world.ClientDir, cluster string) world.ClientFolder
	// WriteClient replaces the endpoints file, and the certificate files that the change has. If the client has a reload command, that is owed from then on.
	WriteClient(ctx context.Context, change world.ClientChange) error
	// ReloadClient runs the reload command if that is owed. The command goes on if ctx ends.
	ReloadClient(ctx context.Context, change world.ClientChange) error
}

var (
	clientLibrary     = library("client")
	readClientLibrary = library("common", "client")
)

func endpointsPath(dir world.ClientDir) string { return path.Join(dir.Path, world.EndpointsFile) }

func (d *driver) runOnClient(ctx context.Context, dir world.ClientDir, library string, body script) ([]byte, error) {
	var head script
	head.set("file", endpointsPath(dir))
	return d.shell.Run(ctx, dir.SSH, head[0]+"\n"+library+strings.Join(body, "\n")+"\n")
}

func (d *driver) ReadClient(ctx context.Context, dir world.ClientDir, cluster string) world.ClientFolder {
	var commands script
	if dir.Certified {
		user, group, _ := strings.Cut(dir.Owner, ":")
		commands.call("read_keys", user, group)
	}
	commands.call("read_client")
	output, err := d.runOnClient(ctx, dir, readClientLibrary, commands)
	if unreachable, ok := errors.AsType[*shell.UnreachableError](err); ok {
		return world.ClientFolder{Unreadable: unreachable.Cause, Remedy: unreachable.Remedy}
	}
	if err != nil {
		return world.ClientFolder{Unreadable: explainClient(dir, err).Error()}
	}
	text := string(output)
	var keys world.ClientKeys
	if dir.Certified {
		keys, text = parseClientKeys(text)
	}
	facts, content, _ := strings.Cut(text, "\n")
	var (
		folder                 world.ClientFolder
		exists                 bool
		written, reloaded, now int64
	)
	// macOS has no boot ID, so the last word may be missing.
	if n, _ := fmt.Sscan(facts, &exists, &folder.ReloadOwed, &folder.ReloadFailed, &written, &reloaded, &now, &folder.Machine); n < 6 {
		return world.ClientFolder{Unreadable: "the host's shell did not finish its answer"}
	}
	folder.File, folder.Written, folder.Reloaded, folder.Now = world.FileMissing, unixTime(written), unixTime(reloaded), unixTime(now)
	if folder.Keys = keys; exists {
		if folder.File, folder.Endpoints = world.ParseEndpoints(cluster, content); folder.File != world.FileForeign {
			folder.Digest = digest([]byte(content))
		}
	}
	return folder
}

// parseClientKeys reads what read_keys prints, and returns the rest of the text.
func parseClientKeys(text string) (keys world.ClientKeys, rest string) {
	parts := strings.SplitN(text, "#\n", 4)
	if len(parts) < 4 {
		return keys, ""
	}
	// The last word is missing unless there is a foreign file.
	_, _ = fmt.Sscan(parts[0], &keys.NoOwner, &keys.Intact, &keys.Private, &keys.Foreign)
	keys.CA, keys.PEM = tlsfile.Describe([]byte(parts[1]), nil).PEM, tlsfile.Describe([]byte(parts[2]), nil).PEM
	return keys, parts[3]
}

// writeCredentials returns the commands that write a client's certificate files. The record of the pair is written last, so a pair that is
// written only in part is issued again.
func writeCredentials(dir world.ClientDir, credentials *world.ClientCredentials) (commands script) {
	commands.call("claim_keys")
	commands.feed(world.Bundle(credentials.Authorities), "write", dir.CertFiles().CAFile, "644")
	for _, f := range credentials.Issued {
		if f.Secret {
			commands.feed(f.Content, "stage_half", f.Path, "600", dir.Owner)
		} else {
			commands.feed(f.Content, "stage_half", f.Path, "644")
		}
	}
	if len(credentials.Issued) > 0 {
		commands.call("seal_keys")
	}
	return commands
}

// unixTime returns the zero time for 0, which the scripts print for a time that they do not know.
func unixTime(seconds int64) time.Time {
	if seconds == 0 {
		return time.Time{}
	}
	return time.Unix(seconds, 0).UTC()
}

func (d *driver) WriteClient(ctx context.Context, change world.ClientChange) error {
	var commands script
	file, content := endpointsPath(change.Dir), []byte(world.EndpointsText(change.Cluster, change.Endpoints))
	commands.call("unchanged", file, cmp.Or(change.Digest, "absent"))
	if change.Reload != "" {
		commands.call("owe_reload")
	}
	if change.Credentials != nil {
		commands = append(commands, writeCredentials(change.Dir, change.Credentials)...)
	}
	if change.Digest == "" {
		commands.feed(content, "write", file, "644")
	} else {
		commands.feed(content, "edit", file)
	}
	return d.changeClient(ctx, change, commands)
}

func (d *driver) ReloadClient(ctx context.Context, change world.ClientChange) error {
	var commands script
	commands.call("export", world.EndpointVariables(change.Endpoints)...)
	commands.call("reload_client", change.Digest, wholeSeconds(change.ReloadTimeout), change.Reload)
	return d.changeClient(ctx, change, commands)
}

func wholeSeconds(d time.Duration) string { return strconv.Itoa(int(math.Ceil(d.Seconds()))) }

func (d *driver) changeClient(ctx context.Context, change world.ClientChange, commands script) error {
	system := linuxLibrary
	if d.darwin && change.Dir.SSH == (world.SSH{}) {
		system = darwinLibrary
	}
	commands = append(script{call("lock_client", wholeSeconds(change.ReloadTimeout))}, commands...)
	_, err := d.runOnClient(ctx, change.Dir, changeLibrary+system+clientLibrary, commands)
	return explainClient(change.Dir, err)
}

// explainClient turns the failure of a script into one line, with a remedy for a lack of permission.
func explainClient(dir world.ClientDir, err error) error {
	exit, ok := errors.AsType[*shell.ExitError](err)
	if !ok || exit.Stderr == "" {
		return err
	}
	said := world.Visible(strings.Join(strings.Fields(exit.Stderr), " "))
	if strings.Contains(said, "Permission denied") && dir.SSH.Host != "" && !dir.SSH.Sudo {
		said += "; set ssh.sudo, or give the SSH user that permission"
	}
	return errors.New(said)
}
