package main

import (
	"cmp"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/quorate/quorate/reconciler"
	"github.com/quorate/quorate/schema"
)

// importFlags are the flags of import, as they were given.
type importFlags struct {
	reconciler.ImportOptions
	tls    schema.CertFiles
	auth   schema.Auth
	ssh    schema.SSH
	useSSH bool
	ranges []string
}

func (c *cli) importCommand() *cobra.Command {
	var f importFlags
	cmd := &cobra.Command{
		Use:   "import --endpoints URLS",
		Short: "Print the configuration of a running cluster, and change nothing",
		Long: `Print the configuration of a running cluster, and change nothing.

The command reads the members, the subnet store and each member's host. It logs in to the hosts
only if you give --sudo or a flag that begins with --ssh. Without such a flag, the command reads
this host if all members are on loopback, and otherwise reads no host.`,
		Example: `  mkdir prod
  quorate import --name prod --endpoints https://etcd1.example.com:2379 \
    --cacert ca.crt --cert client.crt --key client.key --sudo > prod/cluster.cue
  quorate plan prod`,
		Args: atMost(0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := f.complete(); err != nil {
				return usageError(cmd, err)
			}
			cue, warnings, err := reconciler.Import(cmd.Context(), f.ImportOptions)
			if err != nil {
				return err
			}
			for _, warning := range warnings {
				c.tell("warning: " + warning.String())
			}
			_, err = c.stdout.Write(cue)
			return err
		},
	}
	flags := cmd.Flags()
	flags.StringSliceVar(&f.Endpoints, "endpoints", nil, "reach the cluster at these client `URLs`, separated by commas")
	flags.StringVar(&f.Name, "name", "", "give the cluster this `name` (default: the name under which Quorate already manages the cluster, or else \"imported\")")
	flags.StringVar(&f.tls.CAFile, "cacert", "", "trust the authority in this `file`, which signed the members' certificates")
	flags.StringVar(&f.tls.CertFile, "cert", "", "connect with the client certificate in this `file`")
	flags.StringVar(&f.tls.KeyFile, "key", "", "read the client certificate's key from this `file`")
	flags.StringVar(&f.CAKeyFile, "cakey", "", "let Quorate issue and renew the certificates with the authority's key in this `file`")
	flags.StringVar(&f.auth.User, "user", "", "log in to etcd's own authentication as this `user`")
	flags.StringVar(&f.auth.PasswordFile, "password-file", "", "read the etcd user's password from this `file`")
	flags.BoolVar(&f.useSSH, "ssh", false, "read the members' hosts over SSH, as your OpenSSH configuration says")
	flags.StringVar(&f.ssh.User, "ssh-user", "", "log in to the hosts as this `user`")
	flags.IntVar(&f.ssh.Port, "ssh-port", 0, "connect to the hosts' SSH servers on this `port`")
	flags.StringVar(&f.ssh.IdentityFile, "ssh-identity-file", "", "log in to the hosts with the private key in this `file`")
	flags.StringVar(&f.ssh.KnownHostsFile, "ssh-known-hosts-file", "", "check the hosts' keys against this `file`")
	flags.StringVar(&f.ssh.ProxyJump, "ssh-proxy-jump", "", "connect through these jump `hosts`, as ssh -J does")
	flags.BoolVar(&f.ssh.Sudo, "sudo", false, "use non-interactive sudo on the hosts")
	flags.StringVar((*string)(&f.Network.Store), "store", "", "read the subnets from this `store`: openshift4, openshift3, flannel or none (default: the store that is detected)")
	flags.StringVar(&f.Network.KeyPrefix, "key-prefix", "", "look for the subnet store's keys under this `prefix` (default: the prefix that is detected)")
	flags.StringArrayVar(&f.ranges, "range", nil, "allocate subnets from the range `CIDR,NODEPREFIX`, such as 10.128.0.0/14,23; may be repeated (default: the store's own ranges)")
	return cmd
}

// complete fills in the options. Paths become absolute, since the files will be kept somewhere else.
func (f *importFlags) complete() (err error) {
	for _, path := range []*string{&f.tls.CAFile, &f.tls.CertFile, &f.tls.KeyFile, &f.CAKeyFile, &f.auth.PasswordFile, &f.ssh.IdentityFile, &f.ssh.KnownHostsFile} {
		inHome := strings.HasPrefix(*path, "~/") && (path == &f.ssh.IdentityFile || path == &f.ssh.KnownHostsFile)
		if *path != "" && !inHome {
			if *path, err = filepath.Abs(*path); err != nil {
				return err
			}
		}
	}
	for _, text := range f.ranges {
		cidr, bits, _ := strings.Cut(text, ",")
		network, badCIDR := netip.ParsePrefix(cidr)
		nodePrefix, badBits := strconv.Atoi(bits)
		if cmp.Or(badCIDR, badBits) != nil {
			return fmt.Errorf("--range %q is not a network and the prefix length of a node's subnet, such as 10.128.0.0/14,23", text)
		}
		f.Network.Ranges = append(f.Network.Ranges, schema.Range{CIDR: network, NodePrefix: nodePrefix})
	}
	if f.tls != (schema.CertFiles{}) {
		f.TLS = &f.tls
	}
	if f.auth != (schema.Auth{}) {
		f.Auth = &f.auth
	}
	if f.useSSH || f.ssh != (schema.SSH{}) {
		f.SSH = &f.ssh
	}
	f.BuiltinEtcd, err = os.Executable()
	return err
}
