package world

import (
	"slices"
	"strings"

	"github.com/quorate/quorate/schema"
)

// Etcdctl is what etcdctl needs to reach a cluster from the management host. Every etcdctl command in a remedy is made with it.
type Etcdctl struct {
	Endpoints []string
	// Files are used only with https endpoints.
	Files CertFiles
	// User is empty unless Quorate logs in with a password.
	User, PasswordFile string
	// Variables are the names of the ETCDCTL_ variables in the person's shell. etcdctl refuses a flag that its environment has too.
	Variables []string
}

// EtcdctlOf returns the credentials, still without endpoints. auth may be nil.
func EtcdctlOf(auth *schema.Auth, files CertFiles) Etcdctl {
	if auth == nil {
		return Etcdctl{Files: files}
	}
	return Etcdctl{Files: files, User: auth.User, PasswordFile: auth.PasswordFile}
}

// At returns the same credentials for other endpoints.
func (e Etcdctl) At(endpoints ...string) Etcdctl {
	e.Endpoints = endpoints
	return e
}

// Command is Line in backquotes, as a remedy shows it.
func (e Etcdctl) Command(args ...string) string { return "`" + e.Line(args...) + "`" }

// Line returns a command line that can be pasted into a shell. It quotes the arguments.
func (e Etcdctl) Line(args ...string) string {
	var words []string
	if e.User != "" {
		// A flag would show the password to every user of the host.
		words = append(words, `ETCDCTL_PASSWORD="$(tr -d '\r' <`+ShellWord(e.PasswordFile)+`)"`)
	}
	if set := Filter(e.Variables, func(name string) bool { return name != "ETCDCTL_PASSWORD" || e.User == "" }); len(set) > 0 {
		words = append(words, "env")
		for _, name := range set {
			words = append(words, "-u", ShellWord(name))
		}
	}
	words = append(words, "etcdctl")
	for _, arg := range args {
		words = append(words, ShellWord(arg))
	}
	flag := func(name, value string) {
		if value != "" {
			words = append(words, "--"+name+"="+ShellWord(value))
		}
	}
	// etcdctl cannot mix two schemes.
	if !slices.ContainsFunc(e.Endpoints, IsSecure) {
		flag("endpoints", strings.Join(e.Endpoints, ","))
	} else {
		flag("endpoints", strings.Join(Filter(e.Endpoints, IsSecure), ","))
		flag("cacert", e.Files.CAFile)
		flag("cert", e.Files.CertFile)
		flag("key", e.Files.KeyFile)
	}
	flag("user", e.User)
	return strings.Join(words, " ")
}
