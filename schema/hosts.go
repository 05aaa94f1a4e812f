package schema

import "time"

// SSH is how one host is reached. A field that is zero takes its value from the user's OpenSSH configuration.
type SSH struct {
	// Host is never empty: it defaults to the node's address.
	Host string
	User string
	Port int
	// IdentityFile and KnownHostsFile are absolute, or begin with "~/".
	IdentityFile, KnownHostsFile string
	// ProxyJump is as in OpenSSH: [user@]host[:port], several separated by commas, or "none".
	ProxyJump string
	Sudo      bool
}

// Probe is the timing of a liveness probe that tests one member, and not the cluster.
type Probe struct {
	TimeoutSeconds, FailureThreshold int
}

// Cleanup is what a vendor's stack leaves on a host besides etcd's data.
type Cleanup struct {
	StopUnits []string
	// Paths are set aside.
	Paths []string
	// EnvKeys maps an environment file to the keys that are blanked in it.
	EnvKeys map[string][]string
}

// CertFiles are the absolute paths of a certificate, its key, and the authorities that its user trusts.
type CertFiles struct {
	CAFile, CertFile, KeyFile string
}

// MemberTLS has paths on a member's host. With an issuer, an empty path stands for the default path. Without an issuer, Server or
// Peer is zero only if none of the URLs that it would serve is https.
type MemberTLS struct {
	Server, Peer CertFiles
	// ServerWithoutCA and PeerWithoutCA are true if caFile is "". The member then asks for no certificate on that port.
	ServerWithoutCA, PeerWithoutCA bool
}

// Client has paths on the management host, and is the same for every member.
type Client struct {
	// TLS is nil when the files have neither tls.client nor tls.issuer. With an issuer, a path that is empty has its default.
	// Without an issuer, CertFile and KeyFile are empty if the members ask for no certificate.
	TLS *CertFiles
	// Issuer is nil unless Quorate issues the certificates.
	Issuer *Issuer
	// Trust has the files of the authorities that the members trust besides the issuer. HasTrust is true if the files have tls.trust, even as [].
	Trust    []string
	HasTrust bool
	// Auth is nil unless Quorate logs in with a password.
	Auth *Auth
	// AllowedHostnames has the distinct values that the members have for the setting client-cert-allowed-hostname, with spaces between.
	AllowedHostnames string
}

// Issuer is the certificate authority with which Quorate issues certificates.
type Issuer struct {
	// CertFile and KeyFile are never empty.
	CertFile, KeyFile string
	ValidFor          time.Duration
}

// Auth is a user of etcd's own authentication.
type Auth struct {
	User, PasswordFile string
}
