package source

import (
	"bufio"
	"cmp"
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"

	"github.com/quorate/quorate/schema"
)

// maxObject limits how much of a commit or a tree is read. It leaves room for more entries than a configuration may have.
const maxObject = 32 << 20

// objects reads a repository's objects through one `git cat-file --batch`.
type objects struct {
	requests io.Writer
	answers  *bufio.Reader
	// left counts the bytes of the current object that are unread, with the line break after them.
	left int64
	// err is the first failure. It means that the repository is at fault, and not the commit.
	err error
}

// readCommit reads the configuration at path in the commit id, and sets the Dir of its files to dir. If the commit holds no
// readable configuration, the reading says why. The error is only for a damaged repository.
func readCommit(ctx context.Context, repo git, id, path, dir string) (*Commit, reading, error) {
	var read reading
	commit, err := inCommit(ctx, repo, id, func(t *tree) { read = readTree(t, path, dir) })
	return commit, read, err
}

// inCommit calls use with the tree of the commit id. The error is only for a damaged repository, and makes void what use has read.
func inCommit(ctx context.Context, repo git, id string, use func(*tree)) (*Commit, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	cmd, stderr := repo.command(ctx, "cat-file", "--batch")
	requests, inErr := cmd.StdinPipe()
	answers, outErr := cmd.StdoutPipe()
	err := cmp.Or(inErr, outErr)
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return nil, repo.failure("cat-file", stderr, err)
	}

	store := &objects{requests: requests, answers: bufio.NewReader(answers)}
	commit, root := parseCommit(id, store.whole(id, "commit"))
	if store.err == nil {
		use(&tree{store: store, root: &node{id: root, mode: folderMode}, listings: map[string][]node{}})
	}
	cancel()
	_ = cmd.Wait()
	if store.err != nil {
		return nil, repo.failure("cat-file", stderr, store.err)
	}
	return commit, nil
}

func readTree(t *tree, path, dir string) reading {
	top, err := t.resolve(t.root, path, new(int))
	switch {
	case err != nil:
		return reading{err: fmt.Errorf("cannot read the commit's folder %s: %w", path, err)}
	case !top.IsDir():
		return reading{err: fmt.Errorf("%s is a file in the commit, and a configuration is a folder", path)}
	}
	t.top = top
	files, err := schema.ReadFS(t, dir)
	switch {
	case t.refusal != nil:
		return reading{err: t.refusal}
	case err == nil && len(files.Content) == 0:
		// The schema's error would name dir, but the files were looked for in the commit.
		return reading{err: fmt.Errorf("the commit has no .cue files in %s", cmp.Or(path, "any folder"))}
	}
	return reading{files, err}
}

func (o *objects) fail(err error) error {
	o.err = cmp.Or(o.err, err)
	return o.err
}

// open makes the object's content what Read returns.
func (o *objects) open(id, kind string) error {
	if _, err := io.Copy(io.Discard, o); err != nil {
		return err
	}
	if _, err := fmt.Fprintln(o.requests, id); err != nil {
		return o.fail(err)
	}
	header, err := o.answers.ReadString('\n')
	text, found := strings.CutPrefix(strings.TrimSpace(header), id+" "+kind+" ")
	size, sizeErr := strconv.ParseInt(text, 10, 64)
	if err != nil || !found || sizeErr != nil {
		return o.fail(fmt.Errorf("the %s %s is missing or unreadable", kind, id))
	}
	o.left = size + 1
	return nil
}

// Read ends only once git has sent the closing line break, which it omits if the object proves corrupt.
func (o *objects) Read(p []byte) (int, error) {
	switch {
	case o.err != nil:
		return 0, o.err
	case o.left == 0:
		return 0, io.EOF
	case o.left == 1:
		o.left = 0
		if _, err := o.answers.ReadByte(); err != nil {
			return 0, o.fail(io.ErrUnexpectedEOF)
		}
		return 0, io.EOF
	}
	n, err := o.answers.Read(p[:min(int64(len(p)), o.left-1)])
	if o.left -= int64(n); err != nil {
		return n, o.fail(io.ErrUnexpectedEOF)
	}
	return n, nil
}

// whole returns an object's content, or nothing once err is set.
func (o *objects) whole(id, kind string) string {
	if o.open(id, kind) != nil {
		return ""
	}
	data, _ := io.ReadAll(io.LimitReader(o, maxObject))
	return string(data)
}

// parseCommit returns the commit and the ID of its tree.
func parseCommit(id, text string) (commit *Commit, root string) {
	commit = &Commit{ID: id}
	headers, message, _ := strings.Cut(text, "\n\n")
	subject, _, _ := strings.Cut(strings.TrimSpace(message), "\n\n")
	commit.Subject = printable(subject)
	for line := range strings.Lines(headers) {
		key, value, _ := strings.Cut(strings.TrimSuffix(line, "\n"), " ")
		end := strings.LastIndex(value, ">") + 1
		switch {
		case key == "tree" && root == "":
			root = value
		case key == "author":
			commit.Author = printable(value[:end])
		case key == "committer":
			seconds, _, _ := strings.Cut(strings.TrimSpace(value[end:]), " ")
			if n, err := strconv.ParseInt(seconds, 10, 64); err == nil && n < lastSecond {
				commit.Time = time.Unix(max(n, 0), 0).UTC()
			}
		}
	}
	return commit, root
}

// lastSecond is the end of the year 9999. encoding/json refuses any later time.
const lastSecond = 253402300800

// parseTree splits a tree into its entries, each "MODE NAME", a zero byte and an ID of idBytes.
func parseTree(text string, idBytes int) ([]node, error) {
	var nodes []node
	for text != "" {
		head, rest, _ := strings.Cut(text, "\x00")
		digits, name, _ := strings.Cut(head, " ")
		mode, err := strconv.ParseUint(digits, 8, 32)
		if err != nil || len(rest) < idBytes || name == "" || name == "." || name == ".." || strings.Contains(name, "/") {
			return nil, errors.New("git's listing of this folder is malformed or too large")
		}
		nodes = append(nodes, node{name: name, mode: gitMode(mode) & typeMask, id: hex.EncodeToString([]byte(rest[:idBytes]))})
		text = rest[idBytes:]
	}
	return nodes, nil
}
