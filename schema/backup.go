package schema

import (
	"fmt"
	"io"
	"strings"
	"time"

	"net/url"

	"filippo.io/age"
)

// Backup says where the backups are kept, and for how long.
type Backup struct {
	// Dir is an absolute folder on the management host, or empty for "snapshots" in the state folder.
	Dir string
	// S3 is nil if no object store is used.
	S3      *S3
	Encrypt Encrypt
	// Every is how often a watcher takes a snapshot, or 0 for never.
	Every time.Duration
	// Continuous is true if a watcher keeps a change log.
	Continuous bool
	Keep       int
	Retain     Retain
	// VerifyEvery is how often a watcher makes a drill, or 0 for never.
	VerifyEvery time.Duration
}

// S3 is a place in a bucket of an object store.
type S3 struct {
	// Endpoint is an http or https URL without a path.
	Endpoint, Bucket string
	// Prefix has no slash at either end, and may be empty.
	Prefix, Region          string
	CAFile, CredentialsFile string
	// InstanceCredentials allows requests to the cloud's metadata service.
	InstanceCredentials bool
}

// Encrypt has the age keys of the backups. Without Recipients, backups are not encrypted.
type Encrypt struct {
	Recipients   []string
	IdentityFile string
}

// Retain says what is kept besides the newest Backup.Keep snapshots.
type Retain struct {
	// Hourly, Daily and Weekly are the numbers of such periods of which one snapshot is kept.
	Hourly, Daily, Weekly int
	// Changes is how far back the change log reaches.
	Changes time.Duration
}

func (d *decoder) backup(f field, nodes []*node) Backup {
	retain := f.get("retain")
	backup := Backup{
		Dir: d.path(f.get("dir")), S3: d.s3(f.get("s3")), Encrypt: d.encrypt(f.get("encrypt")),
		Every: f.get("every").duration(), Continuous: f.get("continuous").boolean(), Keep: f.get("keep").integer(), VerifyEvery: f.get("verifyEvery").duration(),
		Retain: Retain{Hourly: retain.get("hourly").integer(), Daily: retain.get("daily").integer(), Weekly: retain.get("weekly").integer(), Changes: retain.get("changes").duration()},
	}
	switch plain, encrypted := f.get("s3").get("unencrypted"), f.get("encrypt").set(); {
	case backup.S3 == nil || plain.mistaken():
	case !encrypted && !plain.boolean():
		d.fail(f.get("s3").at, "unencrypted-backup", "the backups hold every secret in etcd, and would leave this host unencrypted",
			"Make a key with `age-keygen -o FILE`, and put the public key that it prints in `backup: encrypt: recipients: [...]`. Or accept the risk with `backup: s3: unencrypted: true`.")
	case encrypted && plain.boolean():
		d.fail(plain.at, "conflicting-fields", "backup.encrypt is set, so the backups are encrypted", "Remove either backup.encrypt or backup.s3.unencrypted.")
	}
	d.checkBackupDir(f.get("dir"), nodes)
	return backup
}

// checkBackupDir keeps the backups out of the data dirs, since a backup must survive the loss of those.
func (d *decoder) checkBackupDir(f field, nodes []*node) {
	dir := d.path(f)
	for _, n := range nodes {
		if dir == "" || n.Etcd == nil || n.Etcd.Access != AccessLocal {
			continue
		}
		for _, own := range []string{n.Etcd.DataDir, n.Etcd.WALDir} {
			if own != "" && within(dir, own) {
				d.fail(f.at, "overlapping-dirs", fmt.Sprintf("%s is inside %s, which holds the data of %s and nothing else", dir, own, n.Name),
					"Put the backup folder outside dataDir and walDir, preferably on another disk.")
				return
			}
		}
	}
}

func (d *decoder) s3(f field) *S3 {
	if !f.ok() {
		return nil
	}
	s := &S3{
		Bucket: f.get("bucket").text(), Prefix: strings.Trim(f.get("prefix").text(), "/"), Region: f.get("region").text(),
		CAFile: d.publicPath(f.get("caFile")), CredentialsFile: d.secretPath(f.get("credentialsFile")), InstanceCredentials: f.get("instanceCredentials").boolean(),
	}
	s.Endpoint, _ = parse(d, f.get("endpoint"), parseS3Endpoint)
	if s.CAFile != "" && strings.HasPrefix(s.Endpoint, "http:") {
		d.fail(f.get("caFile").at, "conflicting-fields", "the endpoint is http, so no certificate would be checked", "Give an https endpoint, or remove caFile.")
	}
	if s.CredentialsFile != "" && s.InstanceCredentials {
		d.fail(f.get("instanceCredentials").at, "conflicting-fields", "credentialsFile is set, so the instance's credentials would not be used", "Remove either credentialsFile or instanceCredentials.")
	}
	return s
}

func parseS3Endpoint(text string) (string, *flaw) {
	const remedy = `Write the store's address alone, such as "https://s3.example.com". The bucket and the prefix have fields of their own.`
	if !strings.Contains(text, "://") {
		text = "https://" + text
	}
	u, err := url.Parse(text)
	switch {
	case err != nil || u.Scheme != "http" && u.Scheme != "https":
		return "", invalid("is not an http or https URL", remedy)
	case u.User != nil:
		return "", invalid("holds a login", credentialsRemedy)
	case strings.Trim(u.Path, "/")+u.RawQuery+u.Fragment != "":
		return "", invalid("has a path", remedy)
	}
	if _, bad := parseAddress(u.Hostname()); bad != nil {
		return "", invalid("has no valid host", remedy)
	}
	return u.Scheme + "://" + strings.ToLower(u.Host), nil
}

func (d *decoder) encrypt(f field) Encrypt {
	encrypt := Encrypt{IdentityFile: d.secretPath(f.get("identityFile"))}
	var parsed []age.Recipient
	for _, r := range parseEach(d, f.get("recipients"), parseRecipient) {
		encrypt.Recipients, parsed = append(encrypt.Recipients, strings.TrimSpace(r.at.Text)), append(parsed, r.value)
	}
	if _, err := age.Encrypt(io.Discard, parsed...); err != nil && len(parsed) > 0 {
		d.fail(f.get("recipients").at, "conflicting-fields", "age cannot encrypt to these keys together: "+err.Error(), "List either only post-quantum keys or no post-quantum key.")
	}
	return encrypt
}

func parseRecipient(text string) (age.Recipient, *flaw) {
	if secretText.MatchString(text) {
		return nil, invalid("is a private key", "Remove the private key, and make a new key if the private key was committed. Write the public key, which `age-keygen -y FILE` prints.")
	}
	recipients, err := age.ParseRecipients(strings.NewReader(strings.TrimSpace(text)))
	if err != nil || len(recipients) != 1 {
		return nil, invalid("is not a public key of age", "Write one whole key that begins with age1, as `age-keygen -y FILE` prints it.")
	}
	return recipients[0], nil
}
