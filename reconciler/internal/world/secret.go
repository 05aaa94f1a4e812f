package world

import "regexp"

var (
	// secretFlag goes by the name, since a vendor's or a later etcd has flags that are not known here.
	// auth-token and auth-token-ttl name a method, its files and a duration.
	secretFlag = regexp.MustCompile(`^discovery|passw|passphrase|secret|credential|-key$|token$`)
	// URLLogin matches the user and password of a URL, from "://" to "@".
	URLLogin = regexp.MustCompile(`://[^/\s]*@`)
)

// IsSecret reports whether the value of one of etcd's flags must stay out of all output.
func IsSecret(flag, value string) bool {
	return secretFlag.MatchString(flag) && flag != "auth-token" || URLLogin.MatchString(value)
}
