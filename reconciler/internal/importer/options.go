package importer

import (
	"errors"
	"fmt"
	"net/url"
	"path/filepath"
	"strings"

	"github.com/quorate/quorate/schema"
)

// Options say how the cluster is reached. Paths are absolute, and go into the files as they are.
type Options struct {
	Endpoints []string
	// Name is empty for the name that the cluster's marker has, or else defaultName.
	Name   string
	Client schema.Client
	// SSH is nil if no host may be logged in to. Its Host is ignored.
	SSH *schema.SSH
	// Network has the subnet settings that are given instead of detected. With the store noStore, subnets are left out.
	Network schema.Network
}

// noStore is the store of a cluster whose subnets are not to be managed.
const noStore schema.Store = "none"

const defaultName = "imported"

// Check finds the mistakes that need no cluster, before anything is contacted.
func (o Options) Check() error {
	if len(o.Endpoints) == 0 {
		return errors.New("there is no endpoint. Give a member's client URL with --endpoints")
	}
	for i, endpoint := range o.Endpoints {
		// The error does not quote the endpoint, which may have a password in it.
		if u, err := url.Parse(endpoint); err != nil || !isTCP(endpoint) || u.Hostname() == "" || u.Port() == "" || u.User != nil {
			return fmt.Errorf("endpoint %d is not a URL of only a scheme, a host and a port. Write it like https://etcd1.example.com:2379", i+1)
		}
	}
	tls := o.Client.TLS
	if tls != nil && (!filepath.IsAbs(tls.CAFile) || (tls.CertFile != "" || tls.KeyFile != "") && (!filepath.IsAbs(tls.CertFile) || !filepath.IsAbs(tls.KeyFile))) {
		return errors.New("TLS needs the path of the authority's certificate. Give --cacert, and both --cert and --key if the members ask for a certificate")
	}
	if issuer := o.Client.Issuer; issuer != nil && (tls == nil || !filepath.IsAbs(issuer.KeyFile)) {
		return errors.New("the authority's key needs its certificate. Give --cacert together with --cakey")
	}
	if auth := o.Client.Auth; auth != nil && (auth.User == "" || !filepath.IsAbs(auth.PasswordFile)) {
		return errors.New("a login needs a user and the path of a file with the password. Give both --user and --password-file")
	}
	switch n := o.Network; {
	case n.Store == noStore && (n.KeyPrefix != "" || len(n.Ranges) > 0):
		return errors.New("--store none leaves subnets unmanaged. Leave out --key-prefix and --range")
	case n.Store == schema.StoreKubernetes:
		return errors.New("import reads only etcd, and so cannot read the kubernetes store. " + strings.TrimSuffix(throughAPI, "."))
	case n.Store != noStore && len(storesToSearch(n)) == 0:
		return fmt.Errorf("%q is not a subnet store. Give --store openshift4, openshift3, flannel or none", n.Store)
	}

	// Check the SSH options against the schema, so that a value that the files would refuse never reaches ssh.
	sample := sampleDocument(append(sshFields(o.SSH, ""), authFields(o.Client.Auth)...)...)
	if o.Name != "" {
		sample.name = o.Name
	}
	sample.hoist()
	_, err := sample.load()
	if invalid, ok := errors.AsType[*schema.Error](err); ok {
		for i := range invalid.Problems {
			invalid.Problems[i].File, invalid.Problems[i].Line = "", 0
		}
		return fmt.Errorf("the flags would give files that are refused:\n%w", invalid)
	}
	return err
}

func authFields(auth *schema.Auth) fields {
	var f fields
	if auth != nil {
		f.text("etcd/auth/user", auth.User)
		f.text("etcd/auth/passwordFile", auth.PasswordFile)
	}
	return f
}
