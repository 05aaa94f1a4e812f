package schema

import (
	"regexp"
	"strings"

	"github.com/quorate/quorate/schema/internal/eval"
)

var (
	// secretField matches the paths of fields where a secret gets written by mistake.
	secretField = regexp.MustCompile(`(^|\.)((auth|bmc\.command)([.\[]|$)|bmc$|(?i:password\w*|passphrase|keyFile|identityFile|credentialsFile)$)`)
	privateKey  = regexp.MustCompile(`PRIVATE KEY|(?i:AGE-SECRET-KEY-(PQ-)?1)`)
	// secretText matches a private key, and the user:password@ of a URL.
	secretText = regexp.MustCompile(privateKey.String() + `|^([A-Za-z][A-Za-z0-9+-]*://)?[^/:]*:([^/].*)?@`)
)

const passwordRemedy = "Remove the password, since secrets are never written in the files. Put the password in a file and name that file in etcd.auth.passwordFile, or in a bmc's passwordFile. SSH uses keys."

const credentialsRemedy = "Remove the credentials, since secrets are never written in the files. Put the store's credentials in a file and name that file in backup.s3.credentialsFile, or set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."

// credentialField matches the names that other programs have for the credentials of an object store.
var credentialField = regexp.MustCompile(`(?i)(access|secret)_?key`)

// isSecret reports whether a message must not show v.
func isSecret(v *eval.Value) bool {
	return secretText.MatchString(v.Text) && v.Name != "image" || isSecretField(v.Path())
}

func isSecretField(path string) bool {
	// A node may be named "auth".
	if rest, inNode := strings.CutPrefix(path, "nodes."); inNode {
		_, path, _ = strings.Cut(rest, ".")
	}
	return secretField.MatchString(path)
}

// shown quotes a string for a message, or stands in for the string if it may be a secret.
func shown(v *eval.Value) string {
	if isSecret(v) {
		return "the value, which is not shown in case it is a secret,"
	}
	return quote(v.Text)
}

// withoutSecret replaces CUE's own message about a field that may hold a secret, since CUE quotes values.
func withoutSecret(p Problem) Problem {
	if isSecretField(p.Field) {
		p.Message = "CUE cannot settle this value, which is not shown in case it is a secret"
		p.Remedy = "Give the field one value, with text in double quotes. Secrets go in files, which the configuration only names."
	}
	return p
}
