package host

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/quorate/quorate/reconciler/internal/host/datadir"
	"github.com/quorate/quorate/reconciler/internal/host/manifest"
	"github.com/quorate/quorate/reconciler/internal/host/runner"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/schema"
)

// pullPatience is how long a kubelet gets to pull and run a new image. It is shorter than the deadline of a step.
const pullPatience = 100 * time.Second

func (s *session) Start(ctx context.Context, launch world.Launch) error {
	return s.change(ctx, "start etcd in", func(v *view) (script, error) {
		if err := v.vacant(); err != nil {
			return nil, err
		}
		return s.startCommands(ctx, v, launch)
	}, lookUps(launch.Config))
}

// Prepare runs the very commands of Start as a rehearsal, in which they only check and stage files. So the two cannot drift apart.
func (s *session) Prepare(ctx context.Context, launch world.Launch) error {
	return s.change(ctx, "prepare the next start of etcd in", func(v *view) (script, error) {
		start, err := s.startCommands(ctx, v, launch)
		if err != nil {
			return nil, err
		}
		pull, err := v.pull(ctx, launch.Config.Image)
		return slices.Concat(script{"rehearsal=1"}, start, script{"rehearsal="}, pull), err
	}, lookUps(launch.Config))
}

func (s *session) startCommands(ctx context.Context, v *view, launch world.Launch) (script, error) {
	switch found := v.host; {
	case found.Process.Unknown != "":
		return nil, errors.New(strings.TrimSpace(found.Process.Unknown + ". " + found.Remedy))
	// A data dir whose files were deleted may look corrupt now, but the files are put back before the start.
	case !datadir.Startable(found.Disk) && found.Deleted == nil:
		return nil, fmt.Errorf("it is %s: %s", found.Disk.State, found.Disk.Detail)
	case found.Unstartable != nil:
		return nil, found.Unstartable.Err()
	}
	commands, err := s.supervisor().start(ctx, s, v, launch)
	return append(script{"no_command_runs"}, commands...), err
}

// lookUps is the survey call that finds the host's own addresses, and the addresses of the names in etcd's listen URLs.
func lookUps(config world.MemberConfig) string {
	var names []string
	for _, text := range slices.Concat(config.ListenPeerURLs, config.ListenClientURLs, strings.Fields(config.MetricsURL)) {
		if u, err := url.Parse(text); err == nil {
			if _, err := netip.ParseAddr(u.Hostname()); err != nil && !slices.Contains(names, u.Hostname()) {
				names = append(names, u.Hostname())
			}
		}
	}
	return call("addresses", names...)
}

// pull returns the commands that make the kubelet fetch the image of a static pod's next start, if that start would have to fetch
// it. Only the kubelet has the cluster's mirrors and credentials, so it is given a pod that prints etcd's version.
func (v *view) pull(ctx context.Context, image string) (script, error) {
	if v.Runner != schema.RunnerStaticPod {
		return nil, nil
	}
	template, err := v.template()
	if err != nil {
		return nil, err
	}
	name := "quorate-pull-" + strings.ToLower(rand.Text()[:8])
	content, err := manifest.Puller(template.content, name, image)
	if content == nil {
		return nil, err
	}
	patience := pullPatience
	if deadline, ok := ctx.Deadline(); ok {
		patience = min(patience, time.Until(deadline)/2)
	}
	var commands script
	file := path.Join(path.Dir(v.Manifest), "quorate-pull-"+path.Base(v.Manifest))
	commands.feed(content, "try_image", file, "/var/log/pods/"+manifest.PullerNamespace+"_"+name, strconv.Itoa(int(patience.Seconds())))
	return commands, nil
}

func (s *session) Record(ctx context.Context, config world.MemberConfig) error {
	return s.store(ctx, "record the configuration of", s.memberHost.folder.ConfigFile(&config))
}

// arguments returns etcd's arguments, with names and links resolved as the member's host resolves them.
func (v *view) arguments(ctx context.Context, launch world.Launch) ([]string, error) {
	dir := v.dir
	if dir.WAL != "" {
		dir.WAL = v.logFolder()
	}
	return runner.Flags(ctx, v.survey.network(), dir, launch)
}

// flags returns etcd's arguments as a map from a flag's name to its value.
func (v *view) flags(ctx context.Context, launch world.Launch) (map[string]string, error) {
	args, err := v.arguments(ctx, launch)
	flags := map[string]string{}
	for _, arg := range args {
		name, value, _ := strings.Cut(strings.TrimPrefix(arg, "--"), "=")
		flags[name] = value
	}
	return flags, err
}

// logFiles returns the files that etcd is told to write its log to.
func logFiles(flags map[string]string) []string {
	return slices.DeleteFunc(strings.Split(flags["log-outputs"], ","), func(output string) bool { return !path.IsAbs(output) || strings.HasPrefix(output, "/dev/") })
}
