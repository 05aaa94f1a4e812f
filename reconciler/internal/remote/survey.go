package remote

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

	"github.com/quorate/quorate/reconciler/internal/datadir"
)

// kind says what a part of a survey holds. The scripts in sh/ define them.
type kind string

// part is a kind of fact about a subject, such as a path or a pid.
type part struct {
	kind    kind
	subject string
}

// survey is what one trip to a host found.
type survey struct {
	parts map[part][]byte
	// asked has the calls that were made on top of the usual ones, and needed those that judging turned out to need.
	asked, needed script
}

// errNotAsked is a fact that the survey did not gather.
var errNotAsked = errors.New("it changed while it was being read")

func (d Driver) survey(ctx context.Context, p place, calls, extra script) (*survey, error) {
	var body script
	token := rand.Text()
	body.set("token", token)
	body.set("head_size", strconv.Itoa(datadir.HeadSize))
	output, err := d.Shell.Run(ctx, p.SSH, p.text(surveyLibrary, slices.Concat(body, calls, extra, script{"part end ''"})))
	if err != nil {
		return nil, err
	}
	s := &survey{parts: map[part][]byte{}, asked: extra}
	for _, chunk := range bytes.Split(output, []byte("\x00"+token+"\x00"))[1:] {
		fields := bytes.SplitN(chunk, []byte{0}, 3)
		if len(fields) != 3 {
			break
		}
		found := part{kind(fields[0]), string(fields[1])}
		if found.kind == "error" {
			for _, k := range []kind{"file", "packed", "head", "list", "size", "changed", "certificates"} {
				delete(s.parts, part{k, found.subject})
			}
		}
		s.parts[found] = fields[2]
	}
	if !s.has("end", "") {
		return nil, errors.New("its shell did not finish the answer")
	}
	return s, nil
}

// settle repeats a survey until it has all that judge needs. What a host's files lead to
// cannot be known before they are read, so extra has what was needed the last time.
func (d Driver) settle(ctx context.Context, p place, calls, extra script, judge func(*survey)) (script, error) {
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

// need has the next trip make a call, if this one did not.
func (s *survey) need(function string, args ...string) {
	if c := call(function, args...); !slices.Contains(s.needed, c) {
		s.needed = append(s.needed, c)
	}
}

func (s *survey) has(k kind, subject string) bool {
	_, ok := s.parts[part{k, subject}]
	return ok
}

func (s *survey) text(k kind, subject string) string { return string(s.parts[part{k, subject}]) }

// line is the text of a part that a tool has ended with a newline.
func (s *survey) line(k kind, subject string) string {
	return strings.TrimSuffix(s.text(k, subject), "\n")
}

func (s *survey) lines(k kind, subject string) []string {
	return strings.FieldsFunc(s.text(k, subject), func(r rune) bool { return r == '\n' })
}

// number is 0 for a part that is none.
func (s *survey) number(k kind, subject string) int64 {
	n, _ := strconv.ParseInt(s.line(k, subject), 10, 64)
	return n
}

func (s *survey) subjects(k kind) []string {
	var subjects []string
	for p := range maps.Keys(s.parts) {
		if p.kind == k {
			subjects = append(subjects, p.subject)
		}
	}
	slices.Sort(subjects)
	return subjects
}

// get returns a part about a path, or why there is none.
func (s *survey) get(k kind, path string) ([]byte, error) {
	if content, ok := s.parts[part{k, path}]; ok {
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

func (s *survey) readFile(path string) ([]byte, error) { return s.get("file", path) }

// document fails unless the file was read, or is known not to be there.
func (s *survey) document(path string) (document, error) {
	content, err := s.readFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return document{path: path}, nil
	}
	return document{path: path, content: content, exists: err == nil}, err
}

// samePlace reports whether two paths lead to one place, which need not exist.
func (s *survey) samePlace(a, b string) bool {
	if a == b {
		return true
	}
	s.need("resolve", a)
	s.need("resolve", b)
	return s.has("resolved", a) && s.text("resolved", a) == s.text("resolved", b)
}
