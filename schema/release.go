package schema

import (
	"cmp"
	"net/url"
	"regexp"
	"strings"
)

// OfficialReleaseURL is where the etcd project publishes its archives for Linux.
const OfficialReleaseURL = "https://github.com/etcd-io/etcd/releases/download/v{version}/etcd-v{version}-linux-{arch}.tar.gz"

// systemReleaseDir is where releases are installed, unless the member is a local process.
const systemReleaseDir = "/opt/quorate"

// EtcdRelease is a version of etcd that Quorate installs on a member's host.
type EtcdRelease struct {
	// Version has the form "3.6.17".
	Version string
	// SHA256 maps an architecture, such as "amd64", to the checksum of its archive in lower case. It may be empty.
	SHA256 map[string]string
	// Exactly one of URL and File is set. The version is filled in, and "{arch}" still stands for the host's architecture.
	URL, File string
	// Dir is the folder on the host that has a folder for each version. It is empty for a local process's own folder in the state folder.
	Dir string
}

var architectures = []string{"amd64", "arm64", "ppc64le", "s390x"}

// checkRelease checks the release of one `etcd` struct as it is written.
func (d *decoder) checkRelease(block field) {
	release := block.get("release")
	if release.ok() && block.get("binary").ok() {
		d.fail(release.at, "invalid-value", "cannot be set together with binary", "Keep `release` to have Quorate install etcd, or `binary` to name an etcd that the host has.")
	}
	parse(d, release.get("url"), parseReleaseURL)
	parse(d, release.get("file"), parsePlaceholders)
	if release.get("url").ok() && release.get("file").ok() {
		d.reject(release.get("file").at, "invalid-value", "cannot be set together with url", "Keep only one of the two fields.")
	}
}

// outranks reports whether the first of two fields that exclude each other counts. A node's own field outranks an inherited field.
func outranks(block field, first, second string) bool {
	return block.get(first).set() && (!block.get(second).set() || block.at.Field(first) != nil)
}

// fillProgram sets the member's release or its binary.
func (d *decoder) fillProgram(etcd *Etcd, block field) {
	if !outranks(block, "release", "binary") {
		etcd.Binary = d.binary(etcd, block.get("binary"))
		return
	}
	f := block.get("release")
	if !f.get("version").set() && !f.holdsMistake() {
		d.fail(f.at, "invalid-value", "has no version", `Add a version, such as version: "3.6.17".`)
	}
	release := &EtcdRelease{Version: strings.TrimPrefix(f.get("version").text(), "v"), Dir: d.hostPath(etcd.Access, f.get("dir"))}
	if !isLocalProcess(etcd) {
		release.Dir = cmp.Or(release.Dir, systemReleaseDir)
	}
	withVersion := strings.NewReplacer("{version}", release.Version).Replace
	if outranks(f, "file", "url") {
		release.File = withVersion(d.path(f.get("file")))
	} else {
		release.URL = withVersion(cmp.Or(f.get("url").text(), OfficialReleaseURL))
	}
	release.SHA256 = map[string]string{}
	for _, arch := range architectures {
		if sum := f.get("sha256").get(arch).text(); sum != "" {
			release.SHA256[arch] = strings.ToLower(sum)
		}
	}
	etcd.Release = release
}

var placeholder = regexp.MustCompile(`\{[^{}]*\}`)

func parsePlaceholders(text string) (string, *flaw) {
	for _, found := range placeholder.FindAllString(text, -1) {
		if found != "{version}" && found != "{arch}" {
			return "", invalid("has "+found+", which is not a placeholder that Quorate knows", "Write {version} or {arch}, or spell the value out.")
		}
	}
	return text, nil
}

func parseReleaseURL(text string) (string, *flaw) {
	if u, err := url.Parse(placeholder.ReplaceAllString(text, "0")); err != nil || u.Host == "" {
		return "", invalid("is not a URL", `Write the whole URL of the archive, such as "https://mirror.example.com/etcd-v{version}-linux-{arch}.tar.gz".`)
	}
	return parsePlaceholders(text)
}
