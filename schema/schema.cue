// This is the schema of a Quorate configuration. To check a folder with stock CUE:
//
//	quorate schema > /tmp/quorate.cue
//	cue vet -c . /tmp/quorate.cue
//
// If the files have no package clause, write *.cue in place of the dot.
//
// The schema describes each field on its own. Quorate checks the files against
// this text whenever it loads them. Quorate also checks the fields against each
// other, and finds the files that CUE would skip.
//
// Stock CUE ignores the attributes below, so unifying with this file adds no
// value to a configuration. Quorate reads these attributes:
//
//	@default(value)                     the value of a field that is left out
//	@example(value)                     shown if a required field is missing
//	@want(words)                        follows "must be" for a value of the wrong type
//	@invalid(problem, remedy[, code])   the error for a value that fails this declaration
//	@atLeast(duration, problem, remedy) the shortest duration that is allowed
//
// If a constraint has no @invalid, the error comes from Quorate's parser for that kind of value.

import (
	"list"
	"net"
	"strings"
	"time"
)

#Config

// This pattern refuses unknown fields, because an embedded definition does not close the top level of a package.
[!~"^(cluster|ssh|etcd|network|nodes|clients|policy|warnings|backup|defrag|kubernetes|remediation)$"]: error("unknown field; allowed here are cluster, ssh, etcd, network, nodes, clients, policy, warnings, backup, defrag, kubernetes, remediation")

#Config: {
	// This block says which cluster the files describe.
	cluster!: {
		// The cluster and its state folder have this name.
		name!: #Quorate.Name @example("prod")

		// Quorate keeps what it remembers in this folder. Default: /var/lib/quorate/<name> if that folder
		// exists, and otherwise $XDG_STATE_HOME/quorate/<name>.
		stateDir?: #Quorate.Path

		// A .cue file that CUE does not load is an error, unless the file matches one of these patterns, such as
		// "drafts/*.cue" or "**/old". A pattern never keeps CUE from loading a file.
		ignore?: [...string & !="" & !~"^/"]
	} @example(name: "prod")

	// This block says how Quorate logs in to the hosts. Whatever you leave out comes from your OpenSSH
	// configuration. A node can override each field under its own `ssh`.
	ssh?: #Quorate.#SSH

	// This block says how every member runs. A node can override each field under its own `etcd`.
	etcd?: #Quorate.#Etcd

	// With this block, Quorate gives a subnet to every present node that does not say `subnets: []`. Without
	// this block, Quorate manages no subnets.
	network?: {
		// The store decides the format and the place of the subnet records. "kubernetes" means the Nodes'
		// podCIDRs, and needs the top-level block `kubernetes`.
		store?: "openshift4" | "openshift3" | "flannel" | "kubernetes" @default("openshift4")

		// Quorate allocates subnets from these ranges, in order. The ranges must not overlap. The openshift
		// stores take only IPv4. The flannel store takes at most one range per address family, and the first
		// subnet of that range is not allocated.
		ranges!: [#Quorate.#Range, ...#Quorate.#Range] & list.MaxItems(256) @example([{cidr: "10.128.0.0/14", nodePrefix: 23}]) @invalid("must hold from 1 to 256 ranges", "List the ranges, or remove `network` to leave subnets unmanaged.")

		// The store's keys in etcd begin with this prefix. Default: "/kubernetes.io" for openshift4,
		// "/openshift.io" for openshift3, and "/coreos.com/network" for flannel.
		keyPrefix?: #Quorate.KeyPrefix
	}

	// This block lists the machines by name. At least one node must be present and have the role "etcd".
	nodes!: close({[#Quorate.Name]: #Quorate.#Node}) @want(#"a struct of nodes by name, such as {cp1: {address: "10.0.0.11"}}"#)

	// This block lists the programs that use the cluster, by name. Quorate keeps a file with the members'
	// endpoints for each client, and reloads one client at a time.
	clients?: close({[#Quorate.Name]: #Quorate.#Client}) @want(#"a struct of clients by name, such as {patroni: {dir: "/etc/patroni/etcd"}}"#)

	// This block says what Quorate may do without being asked, and how long it waits.
	policy?: {
		// If this is true, Quorate removes members and subnets that are merely missing from the files. Otherwise
		// Quorate keeps them, and reports them as held.
		prune?: bool @default(false)

		// These limits guard against a file that was deleted by mistake. If too many members are missing
		// from the files, Quorate prunes no member. If too many subnets are missing, Quorate prunes no subnet.
		maxPrune?: {
			// Quorate prunes members only if at most this many are missing.
			members?: int & >=0 & <=2147483647 @default(1)
			// Quorate prunes subnets only if at most this many are missing.
			subnets?: int & >=0 & <=2147483647 @default(10)
		}

		// Quorate removes a learner that has made no progress for this long.
		joinTimeout?: #Quorate.Period @default("5m")

		// The first member that gets a new configuration must stay up and serve for this long before Quorate
		// changes the next member. The value may be "0s".
		minReady?: #Quorate.Delay @default("30s")

		// A watcher observes everything at least this often.
		interval?: #Quorate.Period @default("5s") @atLeast("100ms", "is too short: every member and host is asked that often", #"Write at least "100ms". The default is "5s"."#)

		// A watcher prunes a member or a subnet once it has been missing from the files for this long. The value
		// may be "0s".
		pruneAfter?: #Quorate.Delay @default("1m")

		// A watcher replaces a member once the member has been broken for this long. The value may be "0s".
		repairAfter?: #Quorate.Delay @default("10m")
	}

	// This block sets the limits of the early warnings. A warning changes neither the health nor the plan.
	warnings?: {
		// A watcher measures latency over this time, and measures growth and elections over three times as long.
		// The watcher raises or clears a warning after a fifth of this time.
		window?: #Quorate.Period @default("5m") @atLeast("1s", "is too short to measure anything in", #"Write at least "1s". The default is "5m"."#)

		// Quorate warns when a database takes this percentage of its quota.
		quotaPercent?: int & >=1 & <=100 @default(80)
		// Quorate warns when a growing database will reach its quota within this time.
		quotaWithin?: #Quorate.Period @default("4h")
		// Quorate warns when etcd keeps this many revisions of history and nobody compacts them.
		historyRevisions?: int & >=1 & <=2147483647 @default(10000)
		// Quorate warns when a data volume or a log volume has only this percentage of its space, or of its
		// inodes, free.
		freePercent?: int & >=1 & <=99 @default(10)

		// Quorate warns when the 99th percentile of the syncs of a member's write-ahead log is over this time.
		fsync?: #Quorate.Period @default("10ms")
		// Quorate warns when the 99th percentile of the commits of a member's database is over this time.
		commit?: #Quorate.Period @default("25ms")
		// Quorate warns when the round trip between two members takes this percentage of the election timeout.
		roundTripPercent?: int & >=1 & <=100 @default(10)
		// Quorate warns when a voter has yet to apply this many committed entries.
		lagEntries?: int & >=1 & <=2147483647 @default(1000)
		// Quorate warns when the cluster has had this many elections within three times `window`.
		elections?: int & >=1 & <=1000 @default(4)
		// Quorate warns when a member's clock is this far from the median of the members' clocks.
		clockSkew?: #Quorate.Period @default("1s")

		// A watcher compares the members' data this often. "0s" turns the comparison off.
		compareEvery?: #Quorate.Delay @default("24h")

		// Quorate does not raise the warnings that have these codes.
		ignore?: [..."quota-near" | "quota-growth" | "history-uncompacted" | "volume-low-space" | "volume-low-inodes" | "slow-fsync" | "slow-commit" | "slow-link" | "member-lagging" | "elections-frequent" | "clock-skew" | "versions-differ" | "version-buggy" | "zone-majority"]
	}

	// This block sets up snapshots and the change log. Even without this block, Quorate takes a snapshot before
	// it removes or upgrades a serving member.
	backup?: {
		// Quorate keeps the backups in this folder on the management host. The folder must be outside every data
		// dir. Default: "snapshots" in the state folder.
		dir?: #Quorate.Path
		// With this block, Quorate sends the backups to a bucket of an object store that speaks S3. You must
		// also set `backup.encrypt` or `backup.s3.unencrypted`.
		s3?: {
			// The object store has this address. An address without a scheme means https.
			endpoint!: #Quorate.Line @example("https://s3.example.com")
			// The bucket has this name, and must already exist.
			bucket!: =~"^[A-Za-z0-9][A-Za-z0-9._-]{1,61}[A-Za-z0-9]$" @example("backups") @invalid("is not the name of a bucket", "Write only the name: 3 to 63 letters, digits, dots and dashes. A folder in the bucket goes in `prefix`.")
			// The backups go in this folder of the bucket. Default: the top of the bucket.
			prefix?: string & !~#"\p{Cc}|//|(^|/)\.\.?(/|$)"# @invalid("is not a folder in a bucket", #"Write a path such as "etcd/prod", without "." or ".."."#)
			// The bucket is in this region. Default: Quorate asks the object store.
			region?: #Quorate.Line
			// This file has the authorities that may have signed the object store's certificate. Default: the
			// authorities that the management host trusts.
			caFile?: #Quorate.Path
			// This file on the management host has the credentials, in the form of ~/.aws/credentials. Default:
			// the variables AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or else ~/.aws/credentials.
			credentialsFile?: #Quorate.Path
			// If this is true, Quorate gets the credentials of the management host's role from the cloud's
			// metadata service.
			instanceCredentials?: bool @default(false)
			// If this is true, backups may go to the bucket without encryption.
			unencrypted?: bool @default(false)
		}
		// With this block, Quorate encrypts every new backup with age, both in the folder and in the bucket.
		encrypt?: {
			// Quorate encrypts to these public keys. The private key of any one recipient can read the backups.
			recipients!: [string, ...string] @example(["age1..."]) @invalid("must hold at least one public key", "Add the key that `age-keygen -y FILE` prints.")
			// This file on the management host has a private key, which age calls an identity. Quorate needs the
			// file only to read a backup.
			identityFile?: #Quorate.Path
		}
		// If this is true, a watcher keeps a log of every change, from which any moment can be restored.
		continuous?: bool @default(false)
		// A watcher takes a snapshot this often. Without this field, no snapshots are scheduled.
		every?: #Quorate.Schedule @atLeast("1s", "is too short: the whole database is copied that often", #"Write at least "1s". A common choice is "1h"."#)
		// Quorate keeps this many of the newest snapshots.
		keep?: int & >=1 & <=10000 @default(24)
		// This block says which backups Quorate keeps in addition to the newest snapshots.
		retain?: {
			// Quorate keeps the last snapshot of each hour, for this many hours.
			hourly?: int & >=0 & <=10000 @default(0)
			// Quorate keeps the last snapshot of each day, for this many days.
			daily?: int & >=0 & <=10000 @default(0)
			// Quorate keeps the last snapshot of each week, for this many weeks.
			weekly?: int & >=0 & <=10000 @default(0)
			// Quorate keeps enough of the change log to restore any moment this far back.
			changes?: #Quorate.Period @default("72h") @atLeast("1s", "is too short to restore anything from", #"Write at least "1s". The default is "72h"."#)
		}
		// A watcher runs a drill, which is a trial restore of the backups, this often. "0s" turns the drills
		// off.
		verifyEvery?: #Quorate.Delay @default("24h")
	}
	// With this block, Quorate defragments each member that has reached both limits. Without this block, Quorate
	// defragments no member.
	defrag?: {
		// At least this percentage of the member's database must be unused.
		minWastePercent?: int & >=1 & <=99 @default(45)

		// The member's database must be at least this large. Give bytes, or a number with Ki, Mi, Gi, Ti, K, M,
		// G or T.
		minSize?: =~"^[0-9]{1,15}(\\.[0-9]+)? ?([kKMGT]i?)?B?$" | int & >=0 @default("100Mi") @want(#"a size such as "100Mi""#) @invalid("is not a size", #"Write a number and a unit (Ki, Mi, Gi, or K, M, G for powers of ten), such as "100Mi"."#)
	}

	// This block gives Quorate access to the API server. Quorate then judges a machine's health by its Node, and
	// reads and writes the openshift stores through the API server.
	kubernetes?: {
		// Quorate uses this kubeconfig file on the management host.
		kubeconfig!: #Quorate.Path @example("/etc/quorate/kubeconfig")

		// Quorate uses this context of the kubeconfig. Default: the file's current context.
		context?: #Quorate.Line
	}

	// With this block, Quorate power-cycles unhealthy machines that have a `bmc`. Without this block, Quorate
	// switches no machine's power.
	remediation?: {
		// No remediation starts while more machines than this are unhealthy. Give a number, or a percentage such
		// as "40%", which is rounded down.
		maxUnhealthy?: int & >=0 & <=2147483647 | =~"^(100|[1-9]?[0-9])%$" @default(1) @want(#"a number of machines, or a percentage such as "40%""#) @invalid("is not a whole percentage", #"Write a percentage from "0%" to "100%", or a number of machines without quotes."#)

		// A machine must be unhealthy for this long before its remediation starts.
		unhealthyFor?: #Quorate.Period @default("5m") @atLeast("1s", "is too short: a machine would lose its power for a hiccup", #"Write at least "1s". Real machines need minutes, such as "10m"."#)

		// Each phase of a remediation, including the boot, may take this long.
		phaseTimeout?: #Quorate.Period @default("10m") @atLeast("1s", "is too short: a machine would lose its power for a hiccup", #"Write at least "1s". Real machines need minutes, such as "10m"."#)

		// After this many attempts, the remediation has failed, and waits for `quorate retry`.
		maxAttempts?: int & >=1 & <=10 @default(2)

		// At least this much time must pass between two remediations of the same machine. The value may be "0s".
		cooldown?: #Quorate.Delay @default("10m")

		// Once a machine is off, Quorate lets Kubernetes move the machine's workloads. "taint" gives the Node
		// the out-of-service taint, and "deleteNode" deletes the Node.
		release?: "taint" | "deleteNode" @default("taint")

		// If the files have no `kubernetes`, a machine counts as healthy while this TCP port accepts
		// connections.
		probePort?: #Quorate.Port @default(22)
	}
}

// All other definitions are inside #Quorate, so that their names cannot clash with a configuration's own definitions.
#Quorate: {
	#Node: {
		// The machine has this IP address or host name. Two present nodes may share an address only if it is a
		// loopback address.
		address!: net.IP | =~"^\\[[0-9A-Fa-f:.]+\\]$" | =~"^([A-Za-z0-9_-]+\\.)*[A-Za-z0-9_-]*[A-Za-z_-][A-Za-z0-9_-]*\\.?$" @example("10.0.0.11")

		// A node with the role "etcd" runs a member. A node with the role "worker" runs no member, and Quorate
		// retires any member that the node ran. A node without a role is a worker too, but Quorate does not
		// retire its member.
		role?: "etcd" | "worker"

		// With "absent", Quorate retires the node's member, cleans its host and releases its subnet. With
		// "maintenance", the node counts as present, and Quorate observes the node but never changes it.
		state?: "present" | "absent" | "maintenance" @default("present")

		// A zone names the machines that can fail together, such as a rack or an availability zone. Quorate
		// warns if the loss of one zone would cost the quorum.
		zone?: Line

		// This list pins the node's subnets, at most one per address family. With [], the node gets no subnet.
		// Default: Quorate allocates the subnets from network.ranges.
		subnets?: [...net.IPCIDR] & list.MaxItems(2) @invalid("has more than two subnets", "Pin at most one subnet per address family.", "invalid-pin")

		// These fields override the top-level `ssh` for this node.
		ssh?: #NodeSSH

		// These fields override the top-level `etcd` for this node. A present node that has this block must also
		// have a role.
		etcd?: #NodeEtcd

		// This block says how Quorate switches the machine's power. It needs `address` or `command`.
		bmc?: #BMC
	}

	#Client: {
		// The client runs on this node. Default: the management host.
		node?: Name

		// Quorate keeps the file endpoints.env in this folder on the client's host.
		dir!: Path @example("/etc/patroni/etcd")

		// These shell commands make the client use endpoints.env. Quorate runs them on the client's host after
		// each change of the file. The commands should end only when the client works again.
		reload?: =~#"\S"# & !~#"[^\P{Cc}\n\t]"# @want("shell commands in one string") @invalid("is empty, or holds a control character", "Write one or more lines of shell, or leave the field out.")
		// A reload that takes longer than this has failed.
		reloadTimeout?: Period @default("5m")
		// With this block, Quorate also keeps ca.crt, client.crt and client.key in the client's folder, and
		// renews them. The block needs etcd.tls.issuer.
		certificate?: {
			// The certificate has this common name, which may be "". If authentication is on, etcd takes the
			// common name for the user. Default: the client's name.
			commonName?: CommonName
			// This user, or user:group, owns client.key. Only the owner may read the key. Default: the user who
			// writes the file.
			owner?: Owner
		}
	}

	#BMC: {
		// The BMC has this URL: redfish://host[:port][/path of the system], redfish+http://..., or
		// ipmi://host[:port][?privilegelevel=OPERATOR]. With an address, you must also set `user` and
		// `passwordFile`.
		address?: =~"^(?i:ipmi|(redfish(-virtualmedia|-uefihttp)?|(idrac|ilo5)-(redfish|virtualmedia))(\\+https?)?)://[^/?#@[:space:]]+([/?][^#[:space:]]*)?$" @example("redfish://10.0.2.3")

		// In place of `address`, this list names a fence agent and its long options, such as "--plug=3". Quorate
		// runs the agent without a shell.
		command?: [Program, ...AgentOption] @invalid("the list is empty", #"Name the program and its arguments, as in ["fence_apc", "--ip=10.0.2.9", "--plug=3"]."#)

		// Quorate logs in to the BMC as this user.
		user?: Line @example("admin")
		// This file on the management host has the user's password. Never write the password itself here.
		passwordFile?: Path @example("/etc/quorate/bmc")

		// For Redfish, this file has the authorities that may have signed the BMC's certificate. Default: the
		// authorities that the management host trusts.
		caFile?: Path
		// If this is true, Quorate does not check a Redfish BMC's certificate.
		insecure?: bool @default(false)
		// If this is true, Quorate also accepts RSA key exchange from a Redfish BMC. Some older BMCs offer
		// nothing else. RSA key exchange has no forward secrecy.
		rsaKeyExchange?: bool @default(false)

		// For IPMI, Quorate uses this cipher suite. Default: Quorate finds a suite by trying.
		cipherSuite?: int & >=1 & <=17
	}

	#SSH: {
		// Quorate logs in to the host as this user.
		user?: Word
		// The host's SSH server listens on this port.
		port?: Port

		// This file on the management host has the private key. The path may begin with ~/.
		identityFile?: SSHPath
		// This file on the management host has the hosts' public keys. The path may begin with ~/.
		knownHostsFile?: SSHPath

		// Quorate connects through these jump hosts. Write [user@]host[:port], several separated by commas, or
		// "none".
		proxyJump?: JumpHosts

		// If this is true, Quorate runs its commands on the host with non-interactive sudo.
		sudo?: bool @default(false)
	}

	#NodeSSH: {
		#SSH

		// Quorate connects to this IP address, host name or OpenSSH alias. Default: the node's address.
		host?: SSHHost
	}

	#Etcd: {
		// With "ssh", Quorate reaches the member's host over SSH, and paths on that host must be absolute. With
		// "local", the member runs on the management host itself.
		access?: "ssh" | "local" @default("ssh")

		// The runner is what keeps etcd running. "process" is a detached process, and is meant for labs. Quorate
		// never starts or configures an "external" etcd.
		runner?: "systemd" | "staticPod" | "external" | "process" @default("systemd")

		// With "learner", Quorate adds and starts a new member itself. With "external", another program does so,
		// and Quorate waits. If the runner is "external", the default is "external".
		join?: "learner" | "external" @default("learner")

		// The runners systemd and process run this program. Give a path, or a name to look up in the host's
		// PATH. "builtin" is the etcd inside Quorate, and works only for a local process. For a local process,
		// the default is "builtin".
		binary?: File & !~"^-[^/]*$" @default("etcd") @invalid("begins with -, as an option does", "Name the etcd program. Its flags go under `settings`.")

		// With this block, Quorate downloads a release of etcd once, verifies it, and installs it on the hosts.
		// The block takes the place of `binary` for the runners systemd and process, and needs `version`.
		release?: {
			// Quorate installs this version of etcd. To upgrade, change the version together with the checksums.
			version?: =~#"^v?3\.[0-9]{1,3}\.[0-9]{1,3}(-(alpha|beta|rc)\.[0-9]{1,3})?$"# @want(#"a version in quotes, such as "3.6.17""#) @invalid("is not a version of etcd", #"Write all three numbers, as in "3.6.17"."#)

			// Copy the archives' checksums here from the release's file SHA256SUMS. Quorate installs nothing on
			// a host unless the checksum for that host's architecture is given.
			sha256?: {
				// This is the checksum for x86-64 hosts.
				amd64?: Checksum
				// This is the checksum for 64-bit ARM hosts.
				arm64?: Checksum
				// This is the checksum for POWER hosts.
				ppc64le?: Checksum
				// This is the checksum for IBM Z hosts.
				s390x?: Checksum
			}

			// Quorate downloads the archive from this URL, after filling in {version} and {arch}. Default: the
			// etcd project's release on GitHub.
			url?: =~#"^https?://[^/?#@[:space:]]+/[^#[:space:]]+$"# @invalid("is not the http or https URL of a file, or has a login in it", #"Write a URL such as "https://mirror.example.com/etcd-v{version}-linux-{arch}.tar.gz". If the mirror needs a login, download the archive yourself and name it in `file`."#)
			// In place of `url`, Quorate reads the archive from this path on the management host, after filling
			// in {version} and {arch}.
			file?: File

			// Each version gets a subfolder of this folder on the member's host. Default: /opt/quorate, or for a
			// local process, "bin" in the state folder.
			dir?: Path
		}

		// With the runner systemd, this service runs etcd.
		unit?: Unit & =~"\\.service$" @default("etcd.service") @invalid("is not a service", #"Name the service that runs etcd, such as "etcd.service"."#)
		// With the runner systemd, Quorate writes etcd's settings to this file, unless the unit has files of its
		// own that Quorate can edit.
		envFile?: File @default("/etc/etcd/etcd.env")

		// With the runner staticPod, the pod runs this image. Default: Quorate leaves the manifest's image as it
		// is.
		image?: =~"^[A-Za-z0-9][A-Za-z0-9._:/-]*(@[a-z0-9]+:[0-9a-f]+)?$" & !~"//" @invalid("is not the name of a container image", #"Write a name such as "registry.example.com/etcd:3.6.5", without a scheme."#)
		// With the runner staticPod, this file is the pod's manifest.
		manifest?: File @default("/etc/kubernetes/manifests/etcd.yaml")
		// With this block, a static pod gets a liveness probe that checks only its own member. Default: Quorate
		// leaves the manifest's probe as it is.
		probe?: {
			// One probe may take this many seconds.
			timeoutSeconds?: int & >=1 & <=3600 @default(6)
			// The kubelet restarts the member after this many failed probes in a row.
			failureThreshold?: int & >=1 & <=3600 @default(8)
		}

		// etcd keeps the member's data in this folder, which nothing else may use. Quorate keeps its own records
		// beside the folder, in <dataDir>.quorate. For a local process, the default is a folder in the state
		// folder.
		dataDir?: Path @default("/var/lib/etcd")

		// etcd keeps the member's write-ahead log in this folder. Nothing else may use the folder, because a
		// join deletes everything in it. Default: the log is kept in dataDir.
		walDir?: Path

		// The member serves clients on this port.
		clientPort?: Port @default(2379)
		// The member serves its peers on this port.
		peerPort?: Port @default(2380)
		// The member serves metrics on this port, over http on loopback. If a node has a loopback address, sets
		// other ports or URLs, and is not a static pod, the default is to have no metrics port.
		metricsPort?: Port @default(2381)
		// In place of `metricsPort`, the member serves metrics at this URL. With "", the member has no metrics
		// listener.
		metricsURL?: URL | ""
		// In place of `metricsPort` and `metricsURL`, the member serves metrics at each of these URLs.
		metricsURLs?: URLs

		// The peers reach the member at these URLs. In any URL field, {address} stands for the node's address.
		// Default: http(s)://{address}:<peerPort>.
		peerURLs?: URLs
		// The member advertises these URLs to clients. Default: http(s)://{address}:<clientPort>.
		clientURLs?: ClientURLs
		// The member listens for peers at these URLs. Default: peerURLs.
		listenPeerURLs?: URLs
		// The member listens for clients at these URLs. Default: clientURLs, and for a static pod also 127.0.0.1
		// on the client port.
		listenClientURLs?: ClientURLs

		// This block lists what a vendor's software leaves on a host besides etcd's data. Quorate cleans those
		// things up when a member retires, and before a host with stale data joins. Quorate keeps the original
		// files.
		cleanup?: {
			// Quorate stops these systemd units. Give the full name of each service, socket, timer, path or
			// target.
			stopUnits?: [...Unit]
			// Quorate sets these files and folders aside. If a folder contains dataDir, dataDir stays in place.
			paths?: [...Path]
			// Quorate blanks these keys in each environment file, as in {"/etc/vendor/kube.env": ["ETCD_ENV"]}.
			envKeys?: close({[Path]: [...EnvKey]}) @want(#"a struct of keys by file, such as {"/etc/vendor/kube.env": ["ETCD_ENV"]}"#)
		}

		// These are etcd's own flags, without the leading dashes. Quorate merges a node's settings with the
		// top-level settings, key by key.
		settings?: close({[Flag]: Setting}) @want(#"a struct of etcd's flags, such as {"heartbeat-interval": 250}"#)

		// If this is true, the member may use plain http on an address that is not loopback.
		insecure?: bool @default(false)

		// This block turns on mutual TLS, and makes the default URLs https.
		tls?: {
			// Quorate itself connects with these files, which are on the management host and must be the same
			// for all members. Without an issuer, give all three paths, or only caFile if the members ask for no
			// certificate.
			client?: #CertFiles

			// The member uses these files on its own host for its https client and metrics URLs. Without an
			// issuer, give all three paths.
			server?: #CertFiles
			// The member uses these files on its own host for its https peer URLs. Without an issuer, give all
			// three paths.
			peer?: #CertFiles

			// With this authority, Quorate issues and renews the client, server and peer certificates, whose
			// paths then have defaults. The issuer needs certFile and keyFile, and must be the same for all
			// members.
			issuer?: {
				// This file on the management host has the authority's certificate.
				certFile?: Path
				// This file on the management host has the authority's key.
				keyFile?: Path
				// An issued certificate lasts this long.
				validFor?: Period @default("2160h") @atLeast("1m", "is too short to renew a certificate in", #"Write at least "1m". The default is "2160h", which is 90 days."#)
			}
			// The members also trust the authorities in these files on the management host. The list needs an
			// issuer, and must be the same for all members.
			trust?: [...Path]
			// If this is true, the member also serves plain http on its client port, for clients that have not
			// moved to https yet. On an address that is not loopback, you must also set `insecure`.
			alsoPlain?: bool @default(false)
		}

		// If etcd's own authentication is on, Quorate logs in with this block. The block needs both fields, and
		// must be the same for all members.
		auth?: {
			// Quorate logs in as this etcd user, who needs the role "root".
			user?: string & !="" & !~#"[:\p{Cc}]"# @invalid("is empty, or holds a colon or a control character", "Write only the user's name. The password goes in the file that passwordFile names.")
			// This file on the management host has the user's password. Never write the password itself here.
			passwordFile?: Path
		}
	}

	#CertFiles: {
		// The holder of the certificate trusts the authorities in this file. With "", a member asks for no
		// certificate on that port.
		caFile?: Path | ""
		// This file has the certificate.
		certFile?: Path
		// This file has the certificate's key, which must have no passphrase.
		keyFile?: Path
	}

	#NodeEtcd: {
		#Etcd

		// The member has this name in etcd. Default: the node's name.
		name?: Name

		// If this host has data of the other cluster that has this ID, Quorate may set that data aside.
		quarantineCluster?: =~"^[0-9a-fA-F]{1,16}$" & !~"^0+$" @invalid("is not a cluster ID", "Copy the cluster ID that the status shows. The ID has up to 16 hexadecimal digits.")
	}

	#Range: {
		// Quorate allocates subnets from this network. Write the network without host bits, as in
		// "10.128.0.0/14".
		cidr!: net.IPCIDR @example("10.128.0.0/14")
		// Each node's subnet has this prefix length, such as 23.
		nodePrefix!: int & >=1 & <=126 @example(23)
	}

	// A type that is declared several times must satisfy every declaration. Each declaration
	// has its own error, and Quorate reports only the first declaration that fails.

	// A name must be safe in a path, an etcd key and etcd's initial-cluster. The limit on its length
	// leaves room for suffixes within the 255 bytes of a file name.
	Name: =~"^[A-Za-z0-9]([A-Za-z0-9._-]*[A-Za-z0-9])?$" & strings.MaxRunes(200) @invalid("is not a valid name", "Use at most 200 ASCII letters, digits, dots, dashes and underscores, with a letter or digit at each end.")
	Name: !~#"(?i)\.quorate$"#                                                   @invalid("ends in .quorate, as the folders of Quorate's own records do", "Choose another name.")

	// A path is absolute, or relative to the configuration folder. Quorate refuses text that a shell would expand.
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

	// A Word is text that no program can mistake for an option, or for two arguments.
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

	// A Period or a Schedule must be longer than zero. A Delay may be zero.
	Period:   time.Duration & =~"^[^-]*[1-9]" @want(#"a duration such as "5m""#) @invalid("is not a positive duration in the units ms, s, m or h", #"Write a number and one of those units, such as "90s", or "24h" for a day."#)
	Period:   time.Duration                   @atLeast("1ns", "is not a positive duration", "Write a longer one.")
	Schedule: time.Duration & =~"^[^-]*[1-9]" @want(#"a duration such as "1h""#) @invalid("is not a positive duration in the units s, m or h", #"Write a number and one of those units, such as "30m", or "24h" for a day. For no schedule, leave the field out."#)
	Delay:    time.Duration & !~"^-"          @want(#"a duration such as "5m""#) @invalid("is not a duration of zero or more in the units ms, s, m or h", #"Write a number and one of those units, such as "90s", or "24h" for a day, or "0s" for no wait."#)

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
