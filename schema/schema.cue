// The schema of a Quorate configuration. To check a folder with stock CUE:
//
//	quorate schema > /tmp/quorate.cue
//	cue vet -c . /tmp/quorate.cue
//
// Where the files have no package clause, write *.cue in place of the dot.
//
// It describes each field alone. Quorate checks the files against this very
// text whenever it loads them. It also checks the fields against each other,
// and finds the files that CUE would skip.
//
// Stock CUE ignores the attributes, so unifying with this file adds nothing to
// a configuration. Quorate reads them:
//
//	@default(value)                     the value of a field that is left out
//	@example(value)                     shown if a required field is missing
//	@want(words)                        follows "must be" for a value of the wrong type
//	@invalid(problem, remedy[, code])   the error for a value that fails this declaration
//	@atLeast(duration, problem, remedy) the shortest duration that is allowed
//
// Where a constraint has no @invalid, Quorate's parser for that value words the error.

import (
	"list"
	"net"
	"strings"
	"time"
)

#Config

// An embedded definition does not close the top level of a package.
[!~"^(cluster|ssh|etcd|network|nodes|clients|policy|warnings|backup|defrag|kubernetes|remediation)$"]: error("unknown field; allowed here are cluster, ssh, etcd, network, nodes, clients, policy, warnings, backup, defrag, kubernetes, remediation")

#Config: {
	// Which cluster this is.
	cluster!: {
		// Names the cluster and its state folder.
		name!: #Quorate.Name @example("prod")

		// Where Quorate keeps what it remembers. Default: /var/lib/quorate/<name>
		// if that exists, else $XDG_STATE_HOME/quorate/<name>.
		stateDir?: #Quorate.Path

		// Patterns, such as "drafts/*.cue" or "**/old", for .cue files that are
		// left unloaded on purpose. It does not unload a file.
		ignore?: [...string & !="" & !~"^/"]
	} @example(name: "prod")

	// How members' hosts are reached. What is left out comes from the user's
	// OpenSSH configuration. A node overrides any of it under its own `ssh`.
	ssh?: #Quorate.#SSH

	// Settings of every member. A node overrides any of them under its own `etcd`.
	etcd?: #Quorate.#Etcd

	// Without `network`, subnets are not managed. With it, every present node
	// has one, unless it says `subnets: []`.
	network?: {
		// The format and place of the records in etcd. "kubernetes" is the Nodes'
		// podCIDRs, and needs `kubernetes`.
		store?: "openshift4" | "openshift3" | "flannel" | "kubernetes" @default("openshift4")

		// Filled in order, and must not overlap. The openshift stores have only
		// IPv4. flannel has at most one range per address family, and does not hand
		// out its first subnet.
		ranges!: [#Quorate.#Range, ...#Quorate.#Range] & list.MaxItems(256) @example([{cidr: "10.128.0.0/14", nodePrefix: 23}]) @invalid("must hold from 1 to 256 ranges", "List the ranges, or remove `network` to leave subnets unmanaged.")

		// Where the store's keys begin. Default: "/kubernetes.io" for openshift4,
		// "/openshift.io" for openshift3, "/coreos.com/network" for flannel.
		keyPrefix?: #Quorate.KeyPrefix
	}

	// The machines, by name. At least one must be present with the role "etcd".
	nodes!: close({[#Quorate.Name]: #Quorate.#Node}) @want(#"a struct of nodes by name, such as {cp1: {address: "10.0.0.11"}}"#)

	// The programs that use the cluster, by name. Quorate keeps a file with the
	// members' endpoints for each, and reloads one at a time.
	clients?: close({[#Quorate.Name]: #Quorate.#Client}) @want(#"a struct of clients by name, such as {patroni: {dir: "/etc/patroni/etcd"}}"#)

	// What Quorate may do unasked.
	policy?: {
		// Remove members and subnets that are merely missing from the files,
		// instead of holding them.
		prune?: bool @default(false)

		// If more than this are missing from the files, all of them are held.
		maxPrune?: {
			// How many members may be missing.
			members?: int & >=0 & <=2147483647 @default(1)
			// How many subnets may be missing.
			subnets?: int & >=0 & <=2147483647 @default(10)
		}

		// A learner that makes no progress for this long is withdrawn.
		joinTimeout?: #Quorate.Period @default("5m")

		// The first member that gets a new configuration must stay up and serve for this long before the next is touched. May be "0s".
		minReady?: #Quorate.Delay @default("30s")

		// `watch` observes everything at least this often.
		interval?: #Quorate.Period @default("5s") @atLeast("100ms", "is too short: every member and host is asked that often", #"Write at least "100ms". The default is "5s"."#)

		// How long `watch` sees something missing from the files before it prunes it.
		// May be "0s".
		pruneAfter?: #Quorate.Delay @default("1m")

		// How long `watch` sees a member broken before it replaces it.
		// May be "0s".
		repairAfter?: #Quorate.Delay @default("10m")
	}

	// The limits of the early warnings, which change neither the health nor the plan.
	warnings?: {
		// A watcher measures latency over this time, and growth and elections over three
		// times as long. It raises or clears a warning after a fifth of this time.
		window?: #Quorate.Period @default("5m") @atLeast("1s", "is too short to measure anything in", #"Write at least "1s". The default is "5m"."#)

		// The share of its quota that a database may take.
		quotaPercent?: int & >=1 & <=100 @default(80)
		// The least time that may be left until a growing database reaches its quota.
		quotaWithin?: #Quorate.Period @default("4h")
		// How many revisions of history may be kept if nobody compacts them.
		historyRevisions?: int & >=1 & <=2147483647 @default(10000)
		// The share of the space, and of the inodes, that must be free on the data and log volumes.
		freePercent?: int & >=1 & <=99 @default(10)

		// The 99th percentile of the syncs of a member's log.
		fsync?: #Quorate.Period @default("10ms")
		// The 99th percentile of the commits of a member's database.
		commit?: #Quorate.Period @default("25ms")
		// The round trip between two members, as a share of the election timeout.
		roundTripPercent?: int & >=1 & <=100 @default(10)
		// How many committed entries a member may have yet to apply.
		lagEntries?: int & >=1 & <=2147483647 @default(1000)
		// This many elections in three windows are too many.
		elections?: int & >=1 & <=1000 @default(4)
		// How far the members' clocks may be apart.
		clockSkew?: #Quorate.Period @default("1s")

		// How often `watch` compares the members' data. With "0s", it never does.
		compareEvery?: #Quorate.Delay @default("24h")

		// The codes of the warnings that are not wanted.
		ignore?: [..."quota-near" | "quota-growth" | "history-uncompacted" | "volume-low-space" | "volume-low-inodes" | "slow-fsync" | "slow-commit" | "slow-link" | "member-lagging" | "elections-frequent" | "clock-skew" | "versions-differ" | "version-buggy" | "zone-majority"]
	}

	// Snapshots and the change log. A snapshot is taken before a live member is removed or upgraded, even without `backup`.
	backup?: {
		// A folder on the management host, outside every data dir.
		// Default: "snapshots" in the state folder.
		dir?: #Quorate.Path
		// A bucket of an object store that speaks S3. It needs `encrypt`, or `unencrypted`.
		s3?: {
			// The store's address. Without a scheme it is https.
			endpoint!: #Quorate.Line @example("https://s3.example.com")
			// The bucket, which must exist.
			bucket!: =~"^[A-Za-z0-9][A-Za-z0-9._-]{1,61}[A-Za-z0-9]$" @example("backups") @invalid("is not the name of a bucket", "Write only the name: 3 to 63 letters, digits, dots and dashes. A folder in the bucket goes in `prefix`.")
			// The folder in the bucket. Default: its top.
			prefix?: string & !~#"\p{Cc}|//|(^|/)\.\.?(/|$)"# @invalid("is not a folder in a bucket", #"Write a path such as "etcd/prod", without "." or ".."."#)
			// Default: the store is asked for the bucket's region.
			region?: #Quorate.Line
			// The authorities to trust. Default: those of the management host.
			caFile?: #Quorate.Path
			// A file on the management host, in the form of ~/.aws/credentials.
			// Default: AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or else that file.
			credentialsFile?: #Quorate.Path
			// Get the credentials of the management host's role from the cloud's metadata service.
			instanceCredentials?: bool @default(false)
			// Allows backups to go to the bucket without encryption.
			unencrypted?: bool @default(false)
		}
		// Encrypts every new backup with age, in the folder and in the bucket.
		encrypt?: {
			// The public keys. Each one's identity can read the backups.
			recipients!: [string, ...string] @example(["age1..."]) @invalid("must hold at least one public key", "Add the key that `age-keygen -y FILE` prints.")
			// The private key, on the management host. Only reading a backup needs it.
			identityFile?: #Quorate.Path
		}
		// `watch` keeps a log of every change, from which any moment can be restored.
		continuous?: bool @default(false)
		// How often `watch` takes a snapshot. Without it, none is scheduled.
		every?: #Quorate.Schedule @atLeast("1s", "is too short: the whole database is copied that often", #"Write at least "1s". A common choice is "1h"."#)
		// How many of the newest snapshots are kept.
		keep?: int & >=1 & <=10000 @default(24)
		// What is kept besides.
		retain?: {
			// The last snapshot of each of so many hours.
			hourly?: int & >=0 & <=10000 @default(0)
			// The last snapshot of each of so many days.
			daily?: int & >=0 & <=10000 @default(0)
			// The last snapshot of each of so many weeks.
			weekly?: int & >=0 & <=10000 @default(0)
			// How far back every moment can be restored.
			changes?: #Quorate.Period @default("72h") @atLeast("1s", "is too short to restore anything from", #"Write at least "1s". The default is "72h"."#)
		}
		// How often `watch` restores the backups on trial. With "0s", it never does.
		verifyEvery?: #Quorate.Delay @default("24h")
	}
	// A member is defragmented once it has reached both limits. Without `defrag`, none is.
	defrag?: {
		// The share of its database that is not in use.
		minWastePercent?: int & >=1 & <=99 @default(45)

		// The size of its database, in bytes or with Ki, Mi, Gi, Ti, K, M, G or T.
		minSize?: =~"^[0-9]{1,15}(\\.[0-9]+)? ?([kKMGT]i?)?B?$" | int & >=0 @default("100Mi") @want(#"a size such as "100Mi""#) @invalid("is not a size", #"Write a number and a unit (Ki, Mi, Gi, or K, M, G for powers of ten), such as "100Mi"."#)
	}

	// The API server. With it, machines are judged by their Nodes, and the
	// openshift stores are read and written through it.
	kubernetes?: {
		// A file on the management host.
		kubeconfig!: #Quorate.Path @example("/etc/quorate/kubeconfig")

		// The context to use. Default: the file's current one.
		context?: #Quorate.Line
	}

	// Unhealthy machines that have a `bmc` are power-cycled. Without
	// `remediation`, no machine's power is touched.
	remediation?: {
		// While more machines than this are unhealthy, no remediation starts.
		// A number, or a percentage such as "40%", rounded down.
		maxUnhealthy?: int & >=0 & <=2147483647 | =~"^(100|[1-9]?[0-9])%$" @default(1) @want(#"a number of machines, or a percentage such as "40%""#) @invalid("is not a whole percentage", #"Write a percentage from "0%" to "100%", or a number of machines without quotes."#)

		// How long a machine is unhealthy before its remediation starts.
		unhealthyFor?: #Quorate.Period @default("5m") @atLeast("1s", "is too short: a machine would lose its power for a hiccup", #"Write at least "1s". Real machines need minutes, such as "10m"."#)

		// The deadline of each phase, the boot included.
		phaseTimeout?: #Quorate.Period @default("10m") @atLeast("1s", "is too short: a machine would lose its power for a hiccup", #"Write at least "1s". Real machines need minutes, such as "10m"."#)

		// After this many attempts a remediation has failed, until `quorate retry`.
		maxAttempts?: int & >=1 & <=10 @default(2)

		// The least time between two remediations of one machine. May be "0s".
		cooldown?: #Quorate.Delay @default("10m")

		// How the workloads of a machine that is off are let go: by the
		// out-of-service taint, or by deleting its Node.
		release?: "taint" | "deleteNode" @default("taint")

		// Without `kubernetes`, a machine is healthy if this TCP port accepts.
		probePort?: #Quorate.Port @default(22)
	}
}

// The parts share one name, so that they do not meet a configuration's own definitions.
#Quorate: {
	#Node: {
		// An IP address or a host name. Only loopback addresses may repeat.
		address!: net.IP | =~"^\\[[0-9A-Fa-f:.]+\\]$" | =~"^([A-Za-z0-9_-]+\\.)*[A-Za-z0-9_-]*[A-Za-z_-][A-Za-z0-9_-]*\\.?$" @example("10.0.0.11")

		// "etcd" runs a member. "worker" runs none, and retires the one it ran.
		// Without a role the node is a worker too, but retires nothing.
		role?: "etcd" | "worker"

		// "absent" retires the member, cleans its host and releases the subnet.
		// A node in "maintenance" counts as present, and is observed but never touched.
		state?: "present" | "absent" | "maintenance" @default("present")

		// What fails as one, such as a rack or an availability zone. Quorate warns if the loss of one zone would cost the quorum.
		zone?: Line

		// Pinned subnets, at most one per address family, or [] for none.
		// Default: allocated from network.ranges.
		subnets?: [...net.IPCIDR] & list.MaxItems(2) @invalid("has more than two subnets", "Pin at most one subnet per address family.", "invalid-pin")

		// Laid over the top-level `ssh`.
		ssh?: #NodeSSH

		// Laid over the top-level `etcd`. A present node must have a role to have it.
		etcd?: #NodeEtcd

		// What switches the machine's power. It needs an address or a command.
		bmc?: #BMC
	}

	#Client: {
		// The node that the client runs on. Default: the management host.
		node?: Name

		// The folder there in which Quorate keeps the file endpoints.env.
		dir!: Path @example("/etc/patroni/etcd")

		// Shell commands that make the client use that file. They run there after
		// each change of the file, and should end once the client works again.
		reload?: =~#"\S"# & !~#"[^\P{Cc}\n\t]"# @want("shell commands in one string") @invalid("is empty, or holds a control character", "Write one or more lines of shell, or leave the field out.")
		// A reload that takes longer than this has failed.
		reloadTimeout?: Period @default("5m")
		// With it, Quorate keeps ca.crt, client.crt and client.key in that folder too, and renews them. It needs etcd.tls.issuer.
		certificate?: {
			// The certificate's common name, which etcd takes for the user if authentication is on. May be "". Default: the client's name.
			commonName?: CommonName
			// The user, or user:group, who owns client.key and alone may read it. Default: the user who writes it.
			owner?: Owner
		}
	}

	#BMC: {
		// redfish://host[:port][/path of the system], redfish+http://..., or
		// ipmi://host[:port][?privilegelevel=OPERATOR]. It needs user and passwordFile.
		address?: =~"^(?i:ipmi|(redfish(-virtualmedia|-uefihttp)?|(idrac|ilo5)-(redfish|virtualmedia))(\\+https?)?)://[^/?#@[:space:]]+([/?][^#[:space:]]*)?$" @example("redfish://10.0.2.3")

		// A fence agent and its long options, such as "--plug=3". No shell reads them.
		command?: [Program, ...AgentOption] @invalid("the list is empty", #"Name the program and its arguments, as in ["fence_apc", "--ip=10.0.2.9", "--plug=3"]."#)

		// The login at the BMC.
		user?: Line @example("admin")
		// A file on the management host. The password itself is never written here.
		passwordFile?: Path @example("/etc/quorate/bmc")

		// For Redfish: the authorities to trust. Default: those of the management host.
		caFile?: Path
		// For Redfish: do not check the certificate.
		insecure?: bool @default(false)
		// For Redfish: also accept RSA key exchange, which is all that some older BMCs offer. It has no forward secrecy.
		rsaKeyExchange?: bool @default(false)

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
		proxyJump?: JumpHosts

		// Run commands with non-interactive sudo.
		sudo?: bool @default(false)
	}

	#NodeSSH: {
		#SSH

		// An IP address, a host name or an OpenSSH alias. Default: the node's address.
		host?: SSHHost
	}

	#Etcd: {
		// How the member's host is reached; "local" is the management host itself.
		// Paths on a host that is reached over SSH must be absolute.
		access?: "ssh" | "local" @default("ssh")

		// What keeps etcd running. "process" is a detached process, for labs.
		// Quorate never starts or configures an "external" etcd.
		runner?: "systemd" | "staticPod" | "external" | "process" @default("systemd")

		// With "external", something else adds and starts a new member, and Quorate
		// waits for it. That is the default for the runner "external".
		join?: "learner" | "external" @default("learner")

		// For systemd and process: a path, or a name to look up in the host's PATH.
		// A local process may have "builtin", the etcd inside Quorate, and has that
		// unless the files say otherwise.
		binary?: File & !~"^-[^/]*$" @default("etcd") @invalid("begins with -, as an option does", "Name the etcd program. Its flags go under `settings`.")

		// For systemd and process, in place of `binary`: a release of etcd that Quorate
		// fetches once, verifies, and installs on the hosts. It needs a version.
		release?: {
			// To upgrade, change it together with the checksums.
			version?: =~#"^v?3\.[0-9]{1,3}\.[0-9]{1,3}(-(alpha|beta|rc)\.[0-9]{1,3})?$"# @want(#"a version in quotes, such as "3.6.17""#) @invalid("is not a version of etcd", #"Write all three numbers, as in "3.6.17"."#)

			// The archives' checksums, from the release's file SHA256SUMS. A host gets nothing without the one for its architecture.
			sha256?: {
				// For x86-64 hosts.
				amd64?: Checksum
				// For 64-bit ARM hosts.
				arm64?: Checksum
				// For POWER hosts.
				ppc64le?: Checksum
				// For IBM Z hosts.
				s390x?: Checksum
			}

			// The archive's URL on a mirror, in which {version} and {arch} are filled in. Default: the etcd project's release on GitHub.
			url?: =~#"^https?://[^/?#@[:space:]]+/[^#[:space:]]+$"# @invalid("is not the http or https URL of a file, or has a login in it", #"Write a URL such as "https://mirror.example.com/etcd-v{version}-linux-{arch}.tar.gz". If the mirror needs a login, download the archive yourself and name it in `file`."#)
			// In place of url: the archive's path on the management host, with the same placeholders.
			file?: File

			// The folder on the host in which each version gets a folder of its own.
			// Default: /opt/quorate, or for a local process, "bin" in the state folder.
			dir?: Path
		}

		// For systemd.
		unit?: Unit & =~"\\.service$" @default("etcd.service") @invalid("is not a service", #"Name the service that runs etcd, such as "etcd.service"."#)
		// For systemd: the file for etcd's settings, unless the unit has files of its own that Quorate can edit.
		envFile?: File @default("/etc/etcd/etcd.env")

		// For staticPod. Default: the manifest's image is left alone.
		image?: =~"^[A-Za-z0-9][A-Za-z0-9._:/-]*(@[a-z0-9]+:[0-9a-f]+)?$" & !~"//" @invalid("is not the name of a container image", #"Write a name such as "registry.example.com/etcd:3.6.5", without a scheme."#)
		// For staticPod.
		manifest?: File @default("/etc/kubernetes/manifests/etcd.yaml")
		// For staticPod: installs a liveness probe of this member alone.
		// Default: the manifest's probe is left alone.
		probe?: {
			// How long one probe may take.
			timeoutSeconds?: int & >=1 & <=3600 @default(6)
			// After how many failures the member is restarted.
			failureThreshold?: int & >=1 & <=3600 @default(8)
		}

		// A folder for this member alone. Quorate keeps its records of the host
		// beside it, in <dataDir>.quorate. For a local process, the default is a
		// folder in the state folder.
		dataDir?: Path @default("/var/lib/etcd")

		// A folder for this member's log alone: a join deletes everything in it.
		// Default: the log is kept in dataDir.
		walDir?: Path

		// Where clients are served.
		clientPort?: Port @default(2379)
		// Where peers are served.
		peerPort?: Port @default(2380)
		// Where metrics are served, over http on loopback. The default is none for a loopback
		// node that sets other ports or URLs and is not a static pod.
		metricsPort?: Port @default(2381)
		// In place of metricsPort: the URL to serve metrics on, or "" for none.
		metricsURL?: URL | ""
		// In place of metricsPort and metricsURL: several URLs to serve metrics on.
		metricsURLs?: URLs

		// Where peers reach the member. In any URL, {address} stands for the node's address.
		// Default: http(s)://{address}:<peerPort>.
		peerURLs?: URLs
		// What the member advertises to clients. Default: http(s)://{address}:<clientPort>.
		clientURLs?: ClientURLs
		// Where it listens for peers. Default: peerURLs.
		listenPeerURLs?: URLs
		// Where it listens for clients. Default: clientURLs; for staticPod, also
		// 127.0.0.1 on the client port.
		listenClientURLs?: ClientURLs

		// What else a vendor's stack leaves behind. It is done when a member retires,
		// or before a host with stale data joins. The originals are kept.
		cleanup?: {
			// Services, sockets, timers, paths or targets, named in full.
			stopUnits?: [...Unit]
			// Set aside whole. One may hold dataDir, which is spared.
			paths?: [...Path]
			// The keys to blank, by environment file: {"/etc/vendor/kube.env": ["ETCD_ENV"]}.
			envKeys?: close({[Path]: [...EnvKey]}) @want(#"a struct of keys by file, such as {"/etc/vendor/kube.env": ["ETCD_ENV"]}"#)
		}

		// etcd's own flags, without the leading dashes. A node's settings are
		// merged with the top-level ones, key by key.
		settings?: close({[Flag]: Setting}) @want(#"a struct of etcd's flags, such as {"heartbeat-interval": 250}"#)

		// Allows plain HTTP on addresses that are not loopback.
		insecure?: bool @default(false)

		// Mutual TLS. With it, the default URLs are https.
		tls?: {
			// Quorate's own certificate, on the management host; the same for all members.
			// It needs all three paths, unless there is an issuer. If the members ask for no certificate, caFile is enough.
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
				// How long an issued certificate lasts.
				validFor?: Period @default("2160h") @atLeast("1m", "is too short to renew a certificate in", #"Write at least "1m". The default is "2160h", which is 90 days."#)
			}
			// Files on the management host with further authorities that the members trust; the same for all members. It needs an issuer.
			trust?: [...Path]
			// Serve clients plain http too, on the same port, until they have moved to https. Off loopback, it needs `insecure`.
			alsoPlain?: bool @default(false)
		}

		// A user of etcd's own authentication; the same for all members. It needs both fields.
		auth?: {
			// Its name. It needs the role "root".
			user?: string & !="" & !~#"[:\p{Cc}]"# @invalid("is empty, or holds a colon or a control character", "Write only the user's name. The password goes in the file that passwordFile names.")
			// A file on the management host. The password itself is never written here.
			passwordFile?: Path
		}
	}

	#CertFiles: {
		// The authorities that the certificate's user trusts. With "", a member asks for no certificate on that port.
		caFile?: Path | ""
		// The certificate.
		certFile?: Path
		// Its key, without a passphrase.
		keyFile?: Path
	}

	#NodeEtcd: {
		#Etcd

		// The member's name in etcd. Default: the node's name.
		name?: Name

		// The ID of another cluster whose data on this host may be set aside.
		quarantineCluster?: =~"^[0-9a-fA-F]{1,16}$" & !~"^0+$" @invalid("is not a cluster ID", "Copy the cluster ID that the status shows. The ID has up to 16 hexadecimal digits.")
	}

	#Range: {
		// A network without host bits, such as "10.128.0.0/14".
		cidr!: net.IPCIDR @example("10.128.0.0/14")
		// The prefix length of each node's subnet, such as 23.
		nodePrefix!: int & >=1 & <=126 @example(23)
	}

	// A type that is declared several times must satisfy every declaration. Each
	// has its own error, and only the first that fails is reported.

	// A name is safe in a path, an etcd key and etcd's initial-cluster. Its length
	// leaves room for suffixes within the 255 bytes of a file name.
	Name: =~"^[A-Za-z0-9]([A-Za-z0-9._-]*[A-Za-z0-9])?$" & strings.MaxRunes(200) @invalid("is not a valid name", "Use at most 200 ASCII letters, digits, dots, dashes and underscores, with a letter or digit at each end.")
	Name: !~#"(?i)\.quorate$"#                                                   @invalid("ends in .quorate, as the folders of Quorate's own records do", "Choose another name.")

	// A path is absolute, or relative to the configuration folder. What a shell would expand is refused.
	Path: !~"^~" @invalid("begins with ~, which Quorate does not expand", "Write an absolute path, or one relative to the configuration folder.")
	Path: PathText

	PathText: !=""                   @invalid("is empty", "Write a path, or leave the field out.")
	PathText: !~#"(^|/)\$|\$\{"#     @invalid("holds a variable, which Quorate does not expand", "Write an absolute path, or one relative to the configuration folder.")
	PathText: !~#"\\"#               @invalid("holds a backslash", "Separate folders with /.")
	PathText: !~#"\p{Cc}|^\pZ|\pZ$"# @invalid("holds a control character, or begins or ends with a space", "Remove that character.")

	File: Path & !~#"(^|/)\.{0,2}$"# @invalid("is a folder", "Name a file, and not its folder.")

	SSHPath: !~"^-"         @invalid("begins with -, as an option does", #"Write only the path, such as "~/.ssh/id_ed25519"."#)
	SSHPath: !~"^~($|[^/])" @invalid("begins with ~, which Quorate does not expand", "Write an absolute path, or one relative to the configuration folder.")
	SSHPath: PathText

	Line: !="" & !~#"\p{Cc}"# @invalid("is empty, or holds a control character", "Write one line of text, or leave the field out.")

	// No program can take a word for an option, or for two arguments.
	Word: !=""              @invalid("is empty", "Write a value, or leave the field out.")
	Word: !~"^-"            @invalid("begins with -, as an option does", "Write only the value. Other options go in your OpenSSH configuration.")
	Word: !~#"[\pZ\p{Cc}]"# @invalid("holds a space or a control character", "Remove that character.")

	SSHHost: Word
	SSHHost: net.IP | =~#"^([A-Za-z0-9_][A-Za-z0-9._+-]*|\[[0-9A-Fa-f:.]+\])$"# @invalid("is not an IP address, a host name or an OpenSSH alias", "Give only the host. The user and port have fields of their own.")

	JumpHosts: Word & =~#"^((ssh://)?([^-@:,][^:,]*@)?([A-Za-z0-9_][A-Za-z0-9._+-]*|\[[0-9A-Fa-f:.]+\])(:[0-9]{1,5})?(,|$))+$"# & !~",$" @invalid("is not a list of jump hosts", #"Write [user@]host[:port], several separated by commas, or "none"."#)

	// A path may hold a space, unless what follows the space looks like an option.
	Program: Path
	Program: !~#"\pZ"# | =~"/" & !~#"\s(-|\S*=)"# @invalid("is more than a program, and no shell will split it", "Make each argument an element of the list.")

	AgentOption: !~"^(--)?(-p|password|passwd)(=|$)"            @invalid("would show a password to every user of the management host", "Remove the argument, and name a passwordFile. Quorate gives the password to the agent on its input.")
	AgentOption: !~"^(--)?(-o|action|option)(=|$)"              @invalid("would override the action that Quorate asks for", "Remove the argument.")
	AgentOption: !~#"\p{Cc}"#                                   @invalid("holds a control character", "Remove that character.")
	AgentOption: =~#"^(--[a-zA-Z][\w-]*(=|$)|[a-zA-Z][\w-]*=)"# @invalid("is not a long option, and only those can be given on an agent's input", #"Write the argument as "--name=value" or "--flag". To run the agent through another program, name a script that does so."#)

	Unit: =~#"^[A-Za-z0-9_][A-Za-z0-9:_.-]*(@[A-Za-z0-9:_.-]+)?\.(service|socket|timer|path|target)$"# & strings.MaxRunes(255) @invalid("is not the name of a systemd unit", #"Write a service, socket, timer, path or target in full, such as "etcd.service" or "etcd@a.service"."#)

	Checksum: =~"^[0-9a-fA-F]{64}$" @invalid("is not a SHA-256 checksum", "Copy the 64 hexadecimal digits that stand before the archive's name in the release's file SHA256SUMS.")

	CommonName: !~#"\p{Cc}"# & strings.MaxRunes(64) @invalid("is longer than 64 characters, or holds a control character", "Write a short name, such as that of the client's etcd user.")

	Owner: =~"^[A-Za-z0-9_][A-Za-z0-9_.@-]*(:[A-Za-z0-9_][A-Za-z0-9_.@-]*)?$" @invalid("is not a user, or a user and a group", #"Write a name such as "postgres", or "postgres:postgres"."#)

	EnvKey: =~"^[A-Za-z_][A-Za-z0-9_]*$" @invalid("is not the name of an environment variable", #"Write only the name, such as "ETCD_ENV": letters, digits and underscores, with no digit first."#)

	KeyPrefix: =~"^(/[!-.0-~]+)+/?$" & !~#"/\.\.?(/|$)"# @invalid("is not a key prefix", #"Begin with a slash and use no spaces, as in "/kubernetes.io"."#)
	KeyPrefix: !~"^/quorate(/|$)"                        @invalid("is where Quorate keeps its own records", "Use the prefix that the network plugin reads.")

	// A period and a schedule are longer than zero. A delay may be zero.
	Period:   time.Duration & =~"^[^-]*[1-9]" @want(#"a duration such as "5m""#) @invalid("is not a positive duration", #"Write a number and a unit (ms, s, m or h), such as "90s" or "1h30m"."#)
	Period:   time.Duration                   @atLeast("1ns", "is not a positive duration", "Write a longer one.")
	Schedule: time.Duration & =~"^[^-]*[1-9]" @want(#"a duration such as "1h""#) @invalid("is not a positive duration", #"Write a number and a unit (s, m or h), such as "30m", or "24h" for a day. For no schedule, leave the field out."#)
	Delay:    time.Duration & !~"^-"          @want(#"a duration such as "5m""#) @invalid("is not a duration of zero or more", #"Write a number and a unit (ms, s, m or h), such as "90s", or "0s" for no wait."#)

	Port: int & >=1 & <=65535

	URL: =~"^(?i:https?)://[^/?#@]+:[0-9]+/?$"
	URLs: [URL, ...URL] @invalid("must hold at least one URL", "Add a URL, or leave the field out for the default.")

	// A member may also serve its clients on a unix socket.
	ClientURL: =~"^((?i:https?)://[^/?#@]+:[0-9]+/?|unixs?://[^,[:space:]]+)$"
	ClientURLs: [ClientURL, ...ClientURL] @invalid("must hold at least one URL", "Add a URL, or leave the field out for the default.")

	Setting: !~#"\p{Cc}"# | number | bool @want("a string, a number, true or false") @invalid("holds a line break or another control character", "Remove that character.")

	FlagName: =~"^[a-z][a-z0-9]*(-[a-z0-9]+)*$" @invalid("is not written like etcd's flags: in lower case, with dashes only between words", #"Write the name as in "heartbeat-interval"."#)

	// A setting must not change a member's identity, folders or cluster behind Quorate's back.
	Flag: FlagName
	Flag: !="name"                                                                      @invalid("is a flag that Quorate owns, so it cannot be a setting", "Set `name` under the node's own `etcd` instead.", "owned-setting")
	Flag: !~"^(data|wal)-dir$"                                                          @invalid("is a flag that Quorate owns, so it cannot be a setting", "Set dataDir or walDir instead.", "owned-setting")
	Flag: "listen-client-http-urls" | !~"-urls$"                                                                @invalid("is a flag that Quorate owns, so it cannot be a setting", "Set the ports or the URLs under `etcd` instead.", "owned-setting")
	Flag: !~"^(initial-cluster|discovery|force-new-cluster|proxy)"                      @invalid("is a flag that Quorate owns, so it cannot be a setting", "Remove the setting. Quorate works out the membership from `nodes`.", "owned-setting")
	Flag: !~"^(config-file|version|help)$" @invalid("is a flag that Quorate owns, so it cannot be a setting", "Remove the setting. Quorate starts etcd, and decides where its settings are kept.", "owned-setting")

	// Some TLS flags are allowed, because etcd.tls has no field for them. With a CA file, etcd demands a certificate whatever client-cert-auth says.
	Flag: =~"^((client|peer)-crl-file|(peer-)?client-(cert-auth|cert-file|key-file)|peer-auto-tls)$" | !~"(^|-)((cert|key|ca|crl)-file|auto-tls|cert-auth)$" @invalid("is a flag that Quorate owns, so it cannot be a setting", "Remove the setting. Quorate sets up mutual TLS from `etcd.tls`.", "owned-setting")
}
