package world

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/quorate/quorate/schema"
)

// The problems of clients.
const (
	LastEndpoint      Code = "last-endpoint"
	ClientUnreachable Code = "client-unreachable"
	ClientFileRefused Code = "client-file-refused"
)

// EndpointsFile is the name of the file that Quorate keeps in a declared client's folder.
const EndpointsFile = "endpoints.env"

// ClientDir is a declared client's folder. SSH is zero on the management host.
type ClientDir struct {
	SSH  SSH
	Path string
	// Certified is true if Quorate keeps a certificate there. Owner is the user, or user:group, who gets its key, and may be empty.
	Certified bool
	Owner     string
}

// ClientDirOf returns the folder of a declared client.
func ClientDirOf(c schema.DeclaredClient) ClientDir {
	dir := ClientDir{Path: c.Dir}
	if c.SSH != nil {
		dir.SSH = SSH(*c.SSH)
	}
	if c.Certificate != nil {
		dir.Certified, dir.Owner = true, c.Certificate.Owner
	}
	return dir
}

// ClientDirKey identifies a client's folder on a host.
type ClientDirKey string

// Key returns the folder's identity.
func (d ClientDir) Key() ClientDirKey {
	return ClientDirKey(fmt.Sprintf("%s:%d:%s", d.SSH.Host, d.SSH.Port, d.Path))
}

// File names the endpoints file for a person. It adds the host's name unless that is the management host.
func (d ClientDir) File() string { return d.Named(EndpointsFile) }

// Named is File for any file in the folder.
func (d ClientDir) Named(name string) string { return HostPrefix(d.SSH) + d.path(name) }

// HostPrefix goes before a path on that host in a message. It is empty for the management host.
func HostPrefix(host SSH) string { return strings.TrimPrefix(host.Host+":", ":") }

func (d ClientDir) path(name string) string { return strings.TrimSuffix(d.Path, "/") + "/" + name }

// ClientFolder is what reading a declared client's folder found.
type ClientFolder struct {
	// Unreadable is why the folder could not be read. If it is set, no other field is, except Remedy.
	Unreadable string `json:"unreadable,omitempty"`
	Remedy     string `json:"remedy,omitempty"`
	// Machine is as in Host.
	Machine string    `json:"machine,omitempty"`
	File    FileState `json:"file,omitempty"`
	// Digest is the SHA-256 of the endpoints file, and Endpoints are the URLs in it. Neither is set for a file that is missing or foreign.
	Digest    string   `json:"digest,omitempty"`
	Endpoints []string `json:"endpoints,omitempty"`
	// ReloadOwed is true from a change of the file until a reload has succeeded.
	ReloadOwed bool `json:"reloadOwed,omitempty"`
	// ReloadFailed is true if the reload that is owed has been run, and has failed.
	ReloadFailed bool `json:"reloadFailed,omitempty"`
	// Written is when the file was last changed, and Reloaded is when the last successful reload ended. Like Now, they are by the host's clock.
	Written  time.Time `json:"written,omitzero"`
	Reloaded time.Time `json:"reloaded,omitzero"`
	Now      time.Time `json:"now,omitzero"`
	// Keys is zero unless the client has asked for a certificate.
	Keys ClientKeys `json:"keys,omitzero"`
}

// FileState says whose an endpoints file is.
type FileState string

// The states of an endpoints file.
const (
	FileMissing FileState = "missing"
	// FileIntact is exactly as Quorate writes it for this cluster.
	FileIntact FileState = "intact"
	// FileEdited is this cluster's file with someone's changes, or an empty file.
	FileEdited FileState = "edited"
	// FileForeign was written by a person, or for another cluster.
	FileForeign FileState = "foreign"
)

// ClientChange writes a client's endpoints file, or reloads the client.
type ClientChange struct {
	Dir ClientDir
	// Digest is that of the file as the plan saw it, or empty if there was no file.
	Digest string
	// Cluster and Endpoints are what the file says afterwards.
	Cluster   string
	Endpoints []string
	// Reload is empty for a client that has no reload command.
	Reload        string
	ReloadTimeout time.Duration
	// Credentials is nil unless certificate files are written too.
	Credentials *ClientCredentials
}

func (*ClientChange) isPayload() {}

// plainEndpoint matches the URLs that mean the same to a shell, to systemd and to a template, without quotes.
var plainEndpoint = regexp.MustCompile(`^https?://([a-z0-9_.-]+|\[[0-9a-f:.]+\]):[0-9]{1,5}$`)

// IsPlainEndpoint reports whether a URL may be written to an endpoints file. Members announce their own URLs, and shells read that file.
func IsPlainEndpoint(url string) bool { return plainEndpoint.MatchString(url) }

const endpointsVariable = "ETCDCTL_ENDPOINTS="

// EndpointVariables returns the assignments of an endpoints file.
func EndpointVariables(endpoints []string) []string {
	hosts := make([]string, len(endpoints))
	for i, url := range endpoints {
		_, hosts[i], _ = strings.Cut(url, "://")
	}
	return []string{endpointsVariable + strings.Join(endpoints, ","), "ETCD_HOSTS=" + strings.Join(hosts, ",")}
}

// endpointsHeader marks a file as one cluster's. Later releases must recognise this line.
func endpointsHeader(cluster string) string {
	return fmt.Sprintf("# Quorate keeps this file for the etcd cluster %s, and overwrites any edit.", cluster)
}

// EndpointsText returns the content of an endpoints file.
func EndpointsText(cluster string, endpoints []string) string {
	return endpointsHeader(cluster) + "\n" + strings.Join(EndpointVariables(endpoints), "\n") + "\n"
}

// ParseEndpoints judges the content of an endpoints file.
func ParseEndpoints(cluster, text string) (state FileState, endpoints []string) {
	if !strings.Contains(text, endpointsHeader(cluster)) && strings.TrimSpace(text) != "" {
		return FileForeign, nil
	}
	for line := range strings.Lines(text) {
		if urls, found := strings.CutPrefix(strings.TrimSpace(line), endpointsVariable); found {
			endpoints = slices.DeleteFunc(strings.Split(urls, ","), func(url string) bool { return !IsPlainEndpoint(url) })
		}
	}
	if text != EndpointsText(cluster, endpoints) {
		return FileEdited, endpoints
	}
	return FileIntact, endpoints
}
