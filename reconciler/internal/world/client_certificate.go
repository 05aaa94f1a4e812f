package world

// The files that Quorate keeps in the folder of a declared client that has asked for a certificate.
const (
	ClientCAFile   = "ca.crt"
	ClientCertFile = "client.crt"
	ClientKeyFile  = "client.key"
)

// CertFiles returns the paths of the client's certificate files on its host.
func (d ClientDir) CertFiles() CertFiles {
	return CertFiles{CAFile: d.path(ClientCAFile), CertFile: d.path(ClientCertFile), KeyFile: d.path(ClientKeyFile)}
}

// ClientKeys is what reading the certificate files in a declared client's folder found.
type ClientKeys struct {
	// Foreign names a file with one of those names that Quorate did not write.
	Foreign string `json:"foreign,omitempty"`
	// NoOwner is true if the host has no such user or group as the files name for the key.
	NoOwner bool `json:"noOwner,omitempty"`
	// Intact is true if the key and the certificate are as Quorate wrote them, and Private if the key has its owner and mode.
	Intact  bool `json:"intact,omitempty"`
	Private bool `json:"private,omitempty"`
	// CA and PEM have the CERTIFICATE blocks of the two public files. Certificate describes them.
	CA          []byte       `json:"-"`
	PEM         []byte       `json:"-"`
	Certificate *Certificate `json:"certificate,omitempty"`
}

// ClientCredentials is the part of a ClientChange that writes certificate files.
type ClientCredentials struct {
	Authorities []Authority
	// Request is nil if the certificate and its key stay. Issued is what the executor has made of it: the key, and then the certificate.
	Request *CertificateRequest
	Issued  []File
}
