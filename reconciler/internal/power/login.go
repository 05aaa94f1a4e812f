package power

import (
	"encoding/base64"
	"encoding/json"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/quorate/quorate/schema"
)

// maxQuote is how many characters of a BMC's or a program's words an error repeats.
const maxQuote = 400

type login struct{ user, password string }

func readLogin(bmc schema.BMC) (login, error) {
	if bmc.PasswordFile == "" {
		return login{user: bmc.User}, nil
	}
	const remedy = "Put the password, alone on one line, in a file that Quorate's user can read."
	content, err := os.ReadFile(bmc.PasswordFile)
	if err != nil {
		return login{}, &failure{cause: "cannot read the passwordFile", said: err.Error(), remedy: remedy}
	}
	// Editors on Windows add the byte order mark and the carriage return.
	password := strings.TrimRight(strings.TrimPrefix(string(content), "\ufeff"), "\r\n")
	switch {
	case password == "":
		return login{}, &failure{cause: bmc.PasswordFile + " is empty", remedy: remedy}
	case strings.ContainsFunc(password, unicode.IsControl):
		// A second line would be a second setting to a fence agent.
		return login{}, &failure{cause: bmc.PasswordFile + " has several lines, or a control character", remedy: remedy}
	}
	return login{bmc.User, password}, nil
}

// censor makes foreign text fit to show: one short line, without the password.
func (l login) censor(text string) string {
	// The password goes before the cut, which could leave half of it, and again
	// after the cleaning, which could join its halves.
	text = l.hide(text)
	text = strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) || unicode.IsSpace(r) {
			return r
		}
		return -1
	}, text)
	runes := []rune(l.hide(strings.Join(strings.Fields(text), " ")))
	if len(runes) > maxQuote {
		// A program's last words are its verdict.
		runes = slices.Replace(runes, maxQuote/2, len(runes)-maxQuote/2, []rune(" ... ")...)
	}
	return strings.TrimSuffix(string(runes), ".")
}

// hide knows each spelling in which the password is sent, or is likely to be echoed.
func (l login) hide(text string) string {
	if l.password == "" {
		return text
	}
	inJSON, _ := json.Marshal(l.password) // A string always encodes.
	inGo := strconv.Quote(l.password)
	var pairs []string
	for _, spelling := range []string{
		base64.StdEncoding.EncodeToString([]byte(l.user + ":" + l.password)),
		string(inJSON[1 : len(inJSON)-1]),
		inGo[1 : len(inGo)-1],
		url.QueryEscape(l.password),
		url.PathEscape(l.password),
		strings.ReplaceAll(l.password, "'", `'"'"'`), // As Python quotes for a shell.
		l.password,
		strings.TrimSpace(l.password),
	} {
		if spelling != "" {
			pairs = append(pairs, spelling, "***")
		}
	}
	return strings.NewReplacer(pairs...).Replace(text)
}
