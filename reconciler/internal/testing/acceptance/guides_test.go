package acceptance

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/quorate/quorate/reconciler/internal/backup/store/s3test"
	"github.com/quorate/quorate/reconciler/internal/pki"
	"github.com/quorate/quorate/reconciler/internal/testing/etcdtest"
	"github.com/quorate/quorate/reconciler/internal/world"
	"github.com/quorate/quorate/reconciler/report"
	"github.com/quorate/quorate/schema"
)

// The ports of `init --local` are not reserved, so this runs before the parallel tests do.
func TestGuideToInstalling(t *testing.T) {
	etcdtest.VariantOf(t, "TestTheTutorialDoesWhatItSays")
	r := openGuide(newLab(t, 0), "docs/start/install.md")
	etcdtest.KillUnder(t, r.root)
	r.followAll()
}

func TestGuideToReviews(t *testing.T) {
	t.Parallel()
	r := openGuide(newLab(t, 1), "docs/guides/review.md")
	r.found()
	r.use(`"192.0.2.14"`, fmt.Sprintf(`"127.0.0.1", etcd: {clientPort: %d, peerPort: %d}`, r.port(), r.port()))
	r.followAll()
	if status := r.status(report.Healthy); status.Voters != 2 {
		t.Fatalf("the new member has not joined:\n%s", status)
	}
}

func TestGuideToSubnets(t *testing.T) {
	t.Parallel()
	r := openGuide(newLab(t, 1), "docs/guides/subnets.md")
	r.found()
	r.use("192.0.2.", "127.0.2.")
	r.before("--prune", func() { r.putSubnet("gone", "127.0.2.99", "10.131.8.0/23") })
	r.followAll()
	records, _ := r.get("cp1", hostSubnets)
	if r.subnetOf("w1") != "10.130.4.0/23" || len(records) != 2 {
		t.Fatalf("want the subnet of cp1, and the pinned subnet of w1: %v", records)
	}
}

func TestGuideToClients(t *testing.T) {
	t.Parallel()
	r := openGuide(newLab(t, 1), "docs/guides/clients.md")
	r.withIssuer()
	r.found()
	r.provideEtcdctl()
	own := strings.TrimPrefix(r.nodes["cp1"].clientURL(), "https://")
	r.use(`node: "w1", `, "", `node:   "db1"`, "", `, owner: "postgres"`, "", "systemctl restart", "touch",
		",https://192.0.2.12:2379,https://192.0.2.13:2379", "", ",192.0.2.12:2379,192.0.2.13:2379", "", "192.0.2.11:2379", own)
	r.before("# exits 3", func() {
		if !exists(r.root+"/etc/flannel/etcd/flanneld") || !exists(r.root+"/etc/patroni/etcd/patroni") {
			t.Fatal("a client was not reloaded")
		}
		r.lab = asProd(newLab(t, 0))
		r.member("cp3")
		r.found()
		t.Cleanup(r.stayConnected("cp3"))
		r.retire("cp3")
		r.member("cp4")
	})
	r.followAll()
	r.checkKeys()
}

func TestGuideToUpgrades(t *testing.T) {
	etcdtest.VariantOf(t, "TestGuideToReviews")
	t.Parallel()
	r := openGuide(newLab(t, 3), "docs/guides/upgrades.md")
	old, next := r.pack("3.5"), r.pack("3.6")
	must(t, os.MkdirAll(r.root+"/srv/downloads", 0o700))
	for _, archive := range []packed{old, next} {
		must(t, os.WriteFile(r.root+"/srv/downloads/"+archive.name(), archive.content, 0o600))
	}
	// The page's own line for a closed network is in place from the start, so that nothing is ever downloaded.
	r.extra = r.confined(regexp.MustCompile(`(?m)^etcd: release: file: .*`).FindString(r.text), "..")
	r.mentions(r.extra, "../srv/downloads/")
	r.add(fmt.Sprintf("etcd: release: {version: %q, sha256: %s: %q}\n", old.version, runtime.GOARCH, old.sha256))
	r.found()
	r.use("3.6.17", next.version, `amd64: "CHECKSUM"`, fmt.Sprintf("%s: %q", runtime.GOARCH, next.sha256))
	r.followAll()
	r.runsVersion("3.6", r.wanted()...)
	r.wantSetting("cp1", "election-timeout", 2500)
	r.settled()
}

func TestGuideToUpkeep(t *testing.T) {
	etcdtest.VariantOf(t, "TestGuideToReviews")
	t.Parallel()
	r := openGuide(newLab(t, 3), "docs/guides/upkeep.md")
	r.found()
	r.use("100Mi", "1Mi")
	r.before("defrag:", func() {
		r.mentions(r.commandLine("cp1"), "auto-compaction-retention=24h")
		r.putBallast(12)
		r.dropBallast()
	})
	r.followAll()
	r.defragmented()
}

func TestGuideToTLS(t *testing.T) {
	etcdtest.VariantOf(t, "TestTLSIsTurnedOnUnderWrites")
	t.Parallel()
	r := openGuide(newLab(t, 3), "docs/guides/tls.md")
	// A declared client without a certificate holds the last stage of each change.
	r.extra = `clients: app: dir: "../app"`
	r.found()
	inFolder := func(name string) authority {
		return authority{r.lab, schema.Issuer{CertFile: r.dir + "/pki/" + name + ".crt", KeyFile: r.dir + "/pki/" + name + ".key", ValidFor: year}}
	}
	r.before("alsoPlain", func() {
		r.secure(inFolder("ca"))
		r.wantAdmitted("plain http", nil, false)
	})
	r.before("quorate authority", func() { r.takeOut("alsoPlain") })
	r.before("client: {", func() {
		r.secure(inFolder("ca-2"))
		r.onlyTrusts(inFolder("ca-2"), inFolder("ca"))
		r.checkKeys()

		r.lab = asProd(newLab(t, 1))
		own := r.newAuthority("own")
		r.secure(own)
		for _, name := range []string{"quorate/client", "etcd/server", "etcd/peer"} {
			path := filepath.Join(r.root, "etc", name)
			files := world.CertFiles{CAFile: filepath.Dir(path) + "/ca.crt", CertFile: path + ".crt", KeyFile: path + ".key"}
			must(t, pki.Write(own.issue(files, year, "127.0.0.1")))
		}
	})
	r.before("auth:", func() {
		r.settled()

		r.lab = asProd(newLab(t, 1))
		r.found()
		r.enableAuthentication("open sesame")
		must(t, os.WriteFile(r.root+"/etc/quorate/etcd-password", []byte("open sesame\n"), 0o600))
	})
	r.followAll()
}

func TestGuideToBackups(t *testing.T) {
	etcdtest.VariantOf(t, "TestEverythingIsLostButGitTheCredentialsAndTheIdentity")
	t.Parallel()
	bucket, r := s3test.Start(t).Settings, openGuide(newLab(t, 1), "docs/guides/backups.md")
	r.found()
	must(t, os.Symlink(etcdtest.Program(t, "age-keygen"), r.root+"/bin/age-keygen"))
	must(t, os.Rename(bucket.CredentialsFile, r.root+"/etc/quorate/s3-credentials"))
	r.before("backup:", func() {
		recipient := regexp.MustCompile(`age1\w+`).FindString(r.readFile(r.root + "/etc/quorate/backup.key"))
		r.use("age1...", recipient, `"https://s3.example.com"`, fmt.Sprintf("%q, caFile: %q", bucket.Endpoint, bucket.CAFile))
	})
	r.before("backup list", func() {
		r.writeKey()
		r.watcher.awaitShipped()
	})
	r.followAll()
}

func TestGuideToMonitoring(t *testing.T) {
	etcdtest.VariantOf(t, "TestGuideToReviews")
	etcdtest.Program(t, "curl")
	t.Parallel()
	r := openGuide(newLab(t, 3), "docs/guides/monitoring.md")
	a, metrics := r.withIssuer(), strconv.Itoa(r.port())
	r.nodes["cp1"].etcd = "metricsPort: " + metrics
	r.policy(often)
	r.found()
	must(t, pki.Write(a.issue(world.CertFiles{CAFile: r.root + "/ca.crt", CertFile: r.root + "/peer.crt", KeyFile: r.root + "/peer.key"}, year)))
	r.use("9379", strconv.Itoa(r.port()), "2381", metrics, "https://192.0.2.11:2380", r.nodes["cp1"].peerURL(), "curl ", "curl --noproxy '*' ")
	r.kill("cp3")
	r.followAll()
}

// sampleFigure is a figure in a sample of output, or the spaces that align a column, with any dash that stands for no figure.
var sampleFigure = regexp.MustCompile(`\b\d[\d.]*( ?[A-Za-zµ]{1,3}\b)?|  +-?`)

func TestGuideToWarnings(t *testing.T) {
	etcdtest.VariantOf(t, "TestASlowDiskIsNamed")
	t.Parallel()
	r := openGuide(newLab(t, 3), "docs/guides/warnings.md")
	for _, block := range readerBlock.FindAllStringSubmatch(r.text, -1) {
		if sample := block[3]; sample != "" {
			// The table of latencies ends in a column that is usually blank.
			r.use(sample, sampleFigure.ReplaceAllString(strings.Replace(sample, "to leader", "to leader…", 1), "…"))
		}
	}
	// The leader keeps its title with a slow disk, and the limits are far above what a busy machine does by itself.
	r.extra = `etcd: settings: {"quota-backend-bytes": 16777216, "election-timeout": 3000}`
	r.heed(`fsync: "200ms", commit: "200ms", quotaPercent: 10`, "slow-fsync", "slow-commit")
	r.found()
	r.put("/registry/pods/a", strings.Repeat("x", 256<<10))
	for i := range 8 {
		r.put(fmt.Sprint("/registry/events/", i), strings.Repeat("x", 256<<10))
	}
	r.warned("quota-near", "cp1")
	var mend func()
	r.before("--deep", func() {
		r.lead("cp1")
		mend = r.slowDisk("cp1")
		r.keepPutting("cp1", 10, 10*time.Millisecond)
		r.warned("slow-fsync", "cp1")
	})
	r.before("warnings:", func() {
		mend()
		// The lab's own limits would conflict with the page's.
		r.earlierFields = true
	})
	r.followAll()
	r.notWarned("quota-near", "cp1")
}

func TestGuideToRemediation(t *testing.T) {
	etcdtest.VariantOf(t, "TestASilentMachineIsPowerCycledOnceInACooldown")
	t.Parallel()
	r := openGuide(newLab(t, 1), "docs/guides/remediation.md")
	workers, probePort := r.probed(1)
	w := workers[0]
	r.nodes[w.name].more = ""
	r.policy(often)
	r.found()
	r.use(`"5m"`, `"1s", phaseTimeout: "40s", `+probePort, regexp.MustCompile(`\{address: "redfish:.*`).FindString(r.text), w.bmc.CUE())
	r.before("quorate history", func() {
		w.hang(false)
		r.watcher.await(report.Done, "machine.clear w1")
	})
	r.before("quorate retry", func() {
		w.hang(false)
		r.watcher.awaitProblem("remediation-held", "w1")
	})
	r.followAll()
	r.watcher.await(report.Done, "machine.clear w1")
	r.asked(w, "off", "on", "off", "on")
}
