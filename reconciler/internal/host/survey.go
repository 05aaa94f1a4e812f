package host

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"io/fs"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/quorate/quorate/reconciler/internal/host/datadir"
)

// kind says what a part of a survey's answer holds. The functions in scripts/ define the kinds.
type kind string

// part is a kind of fact about a subject, such as a path or a pid.
type part struct {
	kind    kind
	subject string
}

// answer is what a survey script printed, by part.
type answer map[part][]byte

// survey is what one look at a host found.
type survey struct {
	facts
	// answer also has what only systemd and a kubelet need. For a local process it has only the volumes.
	answer
	// needed has the calls that judging the survey turned out to need, on top of the usual ones.
	needed script
}

func surveyOf(parts answer) *survey { return &survey{facts: scriptFacts{parts}, answer: parts} }

// errNotAsked is the cause for a fact that the survey did not gather, as when a file appeared after its folder was listed.
var errNotAsked = errors.New("it changed while it was being read")

func (d *driver) survey(ctx context.Context, p memberHost, calls, extra script) (*survey, error) {
	var body script
	token := rand.Text()
	body.set("token", token)
	body.set("head_size", strconv.Itoa(datadir.HeadSize))
	output, err := d.shell.Run(ctx, p.SSH, p.text(surveyLibrary, slices.Concat(body, calls, extra, script{"part end ''"})))
	if err != nil {
		return nil, err
	}
	s := surveyOf(answer{})
	for _, chunk := range bytes.Split(output, []byte("\x00"+token+"\x00"))[1:] {
		fields := bytes.SplitN(chunk, []byte{0}, 3)
		if len(fields) != 3 {
			break
		}
		found := part{kind(fields[0]), string(fields[1])}
		if found.kind == "error" {
			for _, k := range []kind{"file", "packed", "head", "list", "size", "changed", "certificates"} {
				delete(s.answer, part{k, found.subject})
			}
		}
		s.answer[found] = fields[2]
	}
	if !s.has("end", "") {
		return nil, errors.New("the host's shell did not finish its answer")
	}
	return s, nil
}

// settle repeats a survey until it has every fact that judge needs, and returns the calls that this took on top of the usual ones. A
// file can name further files, which are not known before it is read. So extra has the calls that were needed the last time.
func (d *driver) settle(ctx context.Context, p memberHost, calls, extra script, judge func(*survey)) (script, error) {
	const maxTrips = 4
	for trip := 1; ; trip++ {
		s, err := d.survey(ctx, p, calls, extra)
		if err != nil {
			return nil, err
		}
		judge(s)
		if trip == maxTrips || !slices.ContainsFunc(s.needed, func(c string) bool { return !slices.Contains(extra, c) }) {
			return s.needed, nil
		}
		extra = s.needed
	}
}

// need notes that judging depends on a call. If this survey has not made the call, settle repeats the survey with it.
func (s *survey) need(function string, args ...string) {
	if c := call(function, args...); !slices.Contains(s.needed, c) {
		s.needed = append(s.needed, c)
	}
}

func (s answer) has(k kind, subject string) bool {
	_, ok := s[part{k, subject}]
	return ok
}

func (s answer) text(k kind, subject string) string { return string(s[part{k, subject}]) }

// line returns the text of a part without the newline that a tool has ended it with.
func (s answer) line(k kind, subject string) string {
	return strings.TrimSuffix(s.text(k, subject), "\n")
}

func (s answer) lines(k kind, subject string) []string {
	return strings.FieldsFunc(s.text(k, subject), func(r rune) bool { return r == '\n' })
}

// number returns 0 for a part that is missing or is not a number.
func (s answer) number(k kind, subject string) int64 {
	n, _ := strconv.ParseInt(s.line(k, subject), 10, 64)
	return n
}

func (s answer) subjects(k kind) []string {
	var subjects []string
	for p := range maps.Keys(s) {
		if p.kind == k {
			subjects = append(subjects, p.subject)
		}
	}
	slices.Sort(subjects)
	return subjects
}

// get returns the part about a path, or the error that the host reported for that path.
func (s answer) get(k kind, path string) ([]byte, error) {
	if content, ok := s[part{k, path}]; ok {
		return content, nil
	}
	said := strings.TrimSpace(s.text("error", path))
	cause := errNotAsked
	switch words := strings.TrimSpace(said[strings.LastIndex(said, ":")+1:]); {
	case words == "No such file or directory":
		cause = fs.ErrNotExist
	case words != "":
		cause = errors.New(strings.ToLower(words))
	}
	return nil, &fs.PathError{Op: "read", Path: path, Err: cause}
}

// document fails unless the file was read, or is known not to exist.
func (s *survey) document(path string) (document, error) {
	content, err := s.readFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return document{path: path}, nil
	}
	return document{path: path, content: content, exists: err == nil}, err
}

// samePath reports whether two paths are the same once links are followed. Neither has to exist.
func (s *survey) samePath(a, b string) bool {
	if a == b {
		return true
	}
	s.need("resolve", a)
	s.need("resolve", b)
	return s.has("resolved", a) && s.text("resolved", a) == s.text("resolved", b)
}
