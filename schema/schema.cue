// The schema of a Quorate configuration. To check a folder with stock CUE:
//
//	quorate schema > /tmp/quorate.cue
//	cue vet -c . /tmp/quorate.cue
//
// Where the files have no package clause, write *.cue in place of the dot.
//
// It describes each field alone. `quorate validate` also checks the fields
// against each other, and finds the files that CUE would skip.
//
// Defaults are given in comments only, so that unifying with this file adds
// nothing to a configuration.

import (
	"net"
	"strings"
	"time"
)

#Config

// An embedded definition does not close the top level of a package.
[!~"^(cluster|ssh|etcd|network|nodes|policy|backup|defrag|kubernetes|remediation)$"]: error("unknown field; allowed here are cluster, ssh, etcd, network, nodes, policy, backup, defrag, kubernetes, remediation")

#Config: {
	// Which cluster this is.
	cluster!: {
		// Names the cluster and its state folder.
		name!: #Quorate.Name

		// Where Quorate keeps what it remembers. Default: /var/lib/quorate/<name>
		// if that exists, else $XDG_STATE_HOME/quorate/<name>.
		stateDir?: #Quorate.Path

		// Patterns, such as "drafts/*.cue" or "**/old", for .cue files that are
		// left unloaded on purpose. It does not unload a file.
		ignore?: [...string & !="" & !~"^/"]
	}

	// How members' hosts are reached. What is left out comes from the user's
	// OpenSSH configuration. A node overrides any of it under its own `ssh`.
	ssh?: #Quorate.#SSH

	// Settings of every member. A node overrides any of them under its own `etcd`.
	etcd?: #Quorate.#Etcd

	// Without `network`, subnets are not managed. With it, every present node
	// has one, unless it says `subnets: []`.
	network?: {
		// The format and place of the records in etcd. "kubernetes" is the Nodes'
		// podCIDRs, and needs `kubernetes`. Default: "openshift4".
		store?: "openshift4" | "openshift3" | "flannel" | "kubernetes"

		// Filled in order, and must not overlap. The openshift stores have only
		// IPv4. flannel has at most one range per address family, and does not hand
		// out its first subnet.
		ranges!: [#Quorate.#Range, ...#Quorate.#Range]

		// Where the store's keys begin. Default: "/kubernetes.io" for openshift4,
		// "/openshift.io" for openshift3, "/coreos.com/network" for flannel.
		keyPrefix?: =~"^(/[!-.0-~]+)+/?$"
	}

	// The machines, by name. At least one must be present with the role "etcd".
	nodes!: close({[#Quorate.Name]: #Quorate.#Node})

	// What Quorate may do unasked.
	policy?: {
		// Remove members and subnets that are merely missing from the files,
		// instead of holding them. Default: false.
		prune?: bool

		// If more than this are missing from the files, all of them are held.
		maxPrune?: {
			// How many members may be missing. Default: 1.
			members?: int & >=0 & <=2147483647
			// How many subnets may be missing. Default: 10.
			subnets?: int & >=0 & <=2147483647
		}

		// A learner that makes no progress for this long is withdrawn. Default: "5m".
		joinTimeout?: time.Duration & =~"^[^-]*[1-9]"

		// `watch` observes everything at least this often. At least "100ms". Default: "5s".
		interval?: time.Duration & =~"^[^-]*[1-9]"

		// How long `watch` sees something missing from the files before it prunes it.
		// May be "0s". Default: "1m".
		pruneAfter?: time.Duration & !~"^-"

		// How long `watch` sees a member broken before it replaces it.
		// May be "0s". Default: "10m".
		repairAfter?: time.Duration & !~"^-"
	}

	// Snapshots. One is taken before a live member is removed or upgraded, even without `backup`.
	backup?: {
		// A folder on the management host, outside every data dir.
		// Default: "snapshots" in the state folder.
		dir?: #Quorate.Path

		// How often `watch` takes one. At least "1s". Without it, none is scheduled.
		every?: time.Duration & =~"^[^-]*[1-9]"

		// How many are kept. Default: 24.
		keep?: int & >=1 & <=10000
	}

	// A member is defragmented once it has reached both limits. Without `defrag`, none is.
	defrag?: {
		// The share of its database that is not in use. Default: 45.
		minWastePercent?: int & >=1 & <=99

		// The size of its database, in bytes or with Ki, Mi, Gi, Ti, K, M, G or T.
		// Default: "100Mi".
		minSize?: =~"^[0-9]{1,15}(\\.[0-9]+)? ?([kKMGT]i?)?B?$" | int & >=0
	}

	// The API server. With it, machines are judged by their Nodes, and the
	// openshift stores are read and written through it.
	kubernetes?: {
		// A file on the management host.
		kubeconfig!: #Quorate.Path

		// The context to use. Default: the file's current one.
		context?: #Quorate.Line
	}

	// Unhealthy machines that have a `bmc` are power-cycled. Without
	// `remediation`, no machine's power is touched.
	remediation?: {
		// While more machines than this are unhealthy, no remediation starts.
		// A number, or a percentage such as "40%", rounded down. Default: 1.
		maxUnhealthy?: int & >=0 & <=2147483647 | =~"^(100|[1-9]?[0-9])%$"

		// How long a machine is unhealthy before its remediation starts. At least "1s". Default: "5m".
		unhealthyFor?: time.Duration & =~"^[^-]*[1-9]"

		// The deadline of each phase, the boot included. At least "1s". Default: "10m".
		phaseTimeout?: time.Duration & =~"^[^-]*[1-9]"

		// After this many attempts a remediation has failed, until `quorate retry`. Default: 2.
		maxAttempts?: int & >=1 & <=10

		// The least time between two remediations of one machine. May be "0s". Default: "10m".
		cooldown?: time.Duration & !~"^-"

		// How the workloads of a machine that is off are let go: by the
		// out-of-service taint, or by deleting its Node. Default: "taint".
		release?: "taint" | "deleteNode"

		// Without `kubernetes`, a machine is healthy if this TCP port accepts. Default: 22.
		probePort?: #Quorate.Port
	}
}

// The parts share one name, so that they do not meet a configuration's own definitions.
#Quorate: {
	#Node: {
		// An IP address or a host name. Only loopback addresses may repeat.
		address!: net.IP | =~"^\\[[0-9A-Fa-f:.]+\\]$" | =~"^([A-Za-z0-9_-]+\\.)*[A-Za-z0-9_-]*[A-Za-z_-][A-Za-z0-9_-]*\\.?$"

		// "etcd" runs a member. "worker" runs none, and retires the one it ran.
		// Without a role the node is a worker too, but retires nothing.
		role?: "etcd" | "worker"

		// "absent" retires the member, cleans its host and releases the subnet.
		// A node in "maintenance" counts as present, and is observed but never touched.
		// Default: "present".
		state?: "present" | "absent" | "maintenance"

		// Pinned subnets, at most one per address family, or [] for none.
		// Default: allocated from network.ranges.
		subnets?: [] | [net.IPCIDR] | [net.IPCIDR, net.IPCIDR]

		// Laid over the top-level `ssh`.
		ssh?: #NodeSSH

		// Laid over the top-level `etcd`. A present node must have a role to have it.
		etcd?: #NodeEtcd

		// What switches the machine's power. It needs an address or a command.
		bmc?: #BMC
	}

	#BMC: {
		// redfish://host[:port][/path of the system], redfish+http://..., or
		// ipmi://host[:port][?privilegelevel=OPERATOR]. It needs user and passwordFile.
		address?: =~"^(?i:ipmi|(redfish(-virtualmedia|-uefihttp)?|(idrac|ilo5)-(redfish|virtualmedia))(\\+https?)?)://[^/?#@[:space:]]+([/?][^#[:space:]]*)?$"

		// A fence agent and its long options, such as "--plug=3". No shell reads them.
		command?: [Path, ...=~"^(--[a-zA-Z][\\w-]*(=|$)|[a-zA-Z][\\w-]*=)" & !~"^(--)?(password|passwd|action|option)(=|$)|[[:cntrl:]]"]

		// The login at the BMC.
		user?: Line
		// A file on the management host. The password itself is never written here.
		passwordFile?: Path

		// For Redfish: the authorities to trust. Default: those of the management host.
		caFile?: Path
		// For Redfish: do not check the certificate. Default: false.
		insecure?: bool

		// For IPMI. Default: found by trying.
		cipherSuite?: int & >=1 & <=17
	}

	#SSH: {
		// The login on the host.
		user?: Word
		// That of its SSH server.
		port?: Port

		// The private key, on the management host. It may begin with ~/.
		identityFile?: SSHPath
		// The hosts' keys, on the management host. It may begin with ~/.
		knownHostsFile?: SSHPath

		// [user@]host[:port], several separated by commas, or "none".
		proxyJump?: Word & =~"^\(Hop)(,\(Hop))*$"

		// Run commands with non-interactive sudo. Default: false.
		sudo?: bool
	}

	#NodeSSH: {
		#SSH

		// An IP address, a host name or an OpenSSH alias. Default: the node's address.
		host?: net.IP | =~"^\(Host)$"
	}

	#Etcd: {
		// How the member's host is reached; "local" is the management host itself.
		// Paths on a host that is reached over SSH must be absolute. Default: "ssh".
		access?: "ssh" | "local"

		// What keeps etcd running. "process" is a detached process, for labs.
		// Quorate never starts or configures an "external" etcd. Default: "systemd".
		runner?: "systemd" | "staticPod" | "external" | "process"

		// With "external", something else adds and starts a new member, and Quorate
		// waits for it. Default: "external" for that runner, otherwise "learner".
		join?: "learner" | "external"

		// For systemd and process: a path, or a name to look up in the host's PATH.
		// Default: "etcd". A local process may have "builtin", the etcd inside
		// Quorate, and has it by default.
		binary?: File & !~"^-[^/]*$"

		// For systemd. Default: "etcd.service".
		unit?: Unit & =~"\\.service$"
		// For systemd: the file that holds etcd's settings. Default: "/etc/etcd/etcd.env".
		envFile?: File

		// For staticPod. Default: the manifest's image is left alone.
		image?: =~"^[A-Za-z0-9][A-Za-z0-9._:/-]*(@[a-z0-9]+:[0-9a-f]+)?$" & !~"//"
		// For staticPod. Default: "/etc/kubernetes/manifests/etcd.yaml".
		manifest?: File
		// For staticPod: installs a liveness probe of this member alone.
		// Default: the manifest's probe is left alone.
		probe?: {
			// How long one probe may take. Default: 6.
			timeoutSeconds?: int & >=1 & <=3600
			// After how many failures the member is restarted. Default: 8.
			failureThreshold?: int & >=1 & <=3600
		}

		// A folder for this member alone. Quorate keeps its records of the host
		// beside it, in <dataDir>.quorate. Default: "/var/lib/etcd"; for a local
		// process, a folder in the state folder.
		dataDir?: Path

		// A folder for this member's log alone: a join deletes everything in it.
		// Default: the log is kept in dataDir.
		walDir?: Path

		// Where clients are served. Default: 2379.
		clientPort?: Port
		// Where peers are served. Default: 2380.
		peerPort?: Port
		// Where metrics are served, over http on loopback. Default: 2381; none for a
		// loopback node that sets other ports or URLs, unless it is a static pod.
		metricsPort?: Port
		// In place of metricsPort: the URL to serve metrics on, or "" for none.
		metricsURL?: URL | ""

		// What else a vendor's stack leaves behind. It is done when a member retires,
		// or before a host with stale data joins. The originals are kept.
		cleanup?: {
			// Services, sockets, timers, paths or targets, named in full.
			stopUnits?: [...Unit]
			// Set aside whole. One may hold dataDir, which is spared.
			paths?: [...Path]
			// The keys to blank, by environment file: {"/etc/vendor/kube.env": ["ETCD_ENV"]}.
			envKeys?: close({[Path]: [...=~"^[A-Za-z_][A-Za-z0-9_]*$"]})
		}

		// etcd's own flags, without the leading dashes. A node's settings are
		// merged with the top-level ones, key by key.
		settings?: close({[Flag]: number | bool | string & !~"[[:cntrl:]]"})

		// Allows plain HTTP on addresses that are not loopback. Default: false.
		insecure?: bool

		// Mutual TLS. With it, the default URLs are https.
		tls?: {
			// Quorate's own certificate, on the management host; the same for all members.
			// It needs all three paths, unless there is an issuer.
			client?: #CertFiles

			// On each member's host, for https client and metrics URLs.
			// It needs all three paths, unless there is an issuer.
			server?: #CertFiles
			// Likewise, for https peer URLs.
			peer?: #CertFiles

			// The authority, on the management host, with which Quorate issues and renews
			// all three; the same for all members. It needs certFile and keyFile.
			// With it, the paths above have defaults.
			issuer?: {
				// The authority's certificate.
				certFile?: Path
				// Its key.
				keyFile?: Path
				// How long an issued certificate lasts. At least "1m". Default: "2160h".
				validFor?: time.Duration & =~"^[^-]*[1-9]"
			}
		}

		// A user of etcd's own authentication; the same for all members. It needs both fields.
		auth?: {
			// Its name. It needs the role "root".
			user?: string & !="" & !~"[:[:cntrl:]]"
			// A file on the management host. The password itself is never written here.
			passwordFile?: Path
		}
	}

	#CertFiles: {
		// The authorities that the certificate's user trusts.
		caFile?: Path
		// The certificate.
		certFile?: Path
		// Its key, without a passphrase.
		keyFile?: Path
	}

	#NodeEtcd: {
		#Etcd

		// The member's name in etcd. Default: the node's name.
		name?: Name

		// Where peers reach the member. Default: http(s)://<address>:<peerPort>.
		peerURLs?: URLs
		// Where clients reach the member. Default: http(s)://<address>:<clientPort>.
		clientURLs?: URLs
		// Where it listens for peers. Default: peerURLs.
		listenPeerURLs?: URLs
		// Where it listens for clients. Default: clientURLs; for staticPod, also
		// 127.0.0.1 on the client port.
		listenClientURLs?: URLs

		// The ID of another cluster whose data on this host may be set aside.
		quarantineCluster?: =~"^[0-9a-fA-F]{1,16}$" & !~"^0+$"
	}

	#Range: {
		// A network without host bits, such as "10.128.0.0/14".
		cidr!: net.IPCIDR
		// The prefix length of each node's subnet, such as 23.
		nodePrefix!: int & >=1 & <=126
	}

	// Safe in a path, an etcd key and etcd's initial-cluster.
	Name: =~"^[A-Za-z0-9]([A-Za-z0-9._-]*[A-Za-z0-9])?$" & !~"(?i)\\.quorate$" & strings.MaxRunes(200)

	// Absolute, or relative to the configuration folder. ~ and $NAME are not expanded.
	Path: string & !="" & !~"^[~$ ]|/\\$|\\$\\{|\\\\|[[:cntrl:]]| $"

	File: Path & !~"(^|/)\\.{0,2}$"

	SSHPath: Path & !~"^-" | =~"^~/" & !~"/\\$|\\$\\{|\\\\|[[:cntrl:]]| $"

	Line: string & !="" & !~"[[:cntrl:]]"

	// Neither an option nor two arguments.
	Word: =~"^[^-]" & !~"[[:space:][:cntrl:]]"

	let Host = "([A-Za-z0-9_][A-Za-z0-9._+-]*|\\[[0-9A-Fa-f:.]+\\])"
	let Hop = "(ssh://)?([^-@:,][^:,]*@)?\(Host)(:[0-9]{1,5})?"

	Unit: =~"^[A-Za-z0-9_][A-Za-z0-9:_.-]*(@[A-Za-z0-9:_.-]+)?\\.(service|socket|timer|path|target)$" & strings.MaxRunes(255)

	Port: int & >=1 & <=65535

	URL: =~"^(?i:https?)://[^/?#@]+:[0-9]+/?$"
	URLs: [URL, ...URL]

	// The name of a flag that Quorate does not own.
	Flag: "client-crl-file" | "peer-crl-file" | "client-cert-auth" | "peer-client-cert-auth" | =~"^[a-z][a-z0-9]*(-[a-z0-9]+)*$" &
		!~"^name$" &
		!~"^(data|wal)-dir$" &
		!~"-urls$" &
		!~"^(initial-cluster.*|discovery.*|force-new-cluster.*|proxy.*)$" &
		!~"^(.*-)?((cert|key|ca|crl)-file|auto-tls|cert-auth)$" &
		!~"^(config-file|enable-log-rotation|log-rotation-config-json|version|help)$"
}
