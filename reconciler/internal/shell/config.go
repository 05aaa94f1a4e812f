package shell

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"
)

// environment is what the OpenSSH configuration depends on besides its files.
type environment struct {
	home, user, systemDir string
	getenv                func(string) string
}

// option is one line of an ssh_config file.
type option struct {
	// rest is the text after the keyword, and words is that text split.
	rest  string
	words []string
	place string
}

// honoured lists the keywords that have an effect, and is true for those whose values add up.
var honoured = map[string]bool{
	"hostname": false, "user": false, "port": false, "identityfile": true, "identitiesonly": false,
	"certificatefile": true, "identityagent": false, "userknownhostsfile": false, "globalknownhostsfile": false,
	"hostkeyalias": false, "proxyjump": false, "proxycommand": false, "connecttimeout": false, "tag": false,
}

// lookup collects the options for one host as OpenSSH does: in order, and the first value wins.
//
// github.com/kevinburke/ssh_config 1.6 cannot do this. It fails on a whole file for `Match exec`, `user`
// or `final`, tests `Match host` against the alias, lets "?" match nothing, and ignores $HOME in Include.
type lookup struct {
	env     environment
	alias   string
	options map[string][]option
	// final is true in the second pass, which `Match final` asks for.
	final, wantsFinal bool
}

// verdict is whether a block applies. If doubt is set, it applies only if a criterion that is not understood holds.
type verdict struct {
	applies bool
	doubt   error
}

const (
	maxIncludeDepth = 16
	matchExecLimit  = 5 * time.Second
)

func (l *lookup) run(ctx context.Context) error {
	for _, dir := range [][2]string{{filepath.Join(l.env.home, ".ssh"), "config"}, {l.env.systemDir, "ssh_config"}} {
		if err := l.read(ctx, filepath.Join(dir[0], dir[1]), dir[0], verdict{applies: true}, 0); err != nil {
			return err
		}
	}
	if l.wantsFinal && !l.final {
		l.set("hostname", option{words: []string{strings.ReplaceAll(l.alias, "%", "%%")}})
		l.final = true
		return l.run(ctx)
	}
	return nil
}

var optionLine = regexp.MustCompile(`^\s*([A-Za-z0-9]+)(?:\s*=\s*|\s+|$)(.*?)\s*$`)

func (l *lookup) read(ctx context.Context, file, base string, outer verdict, depth int) error {
	content, err := os.ReadFile(file)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	block := outer
	for i, line := range strings.Split(string(content), "\n") {
		parts := optionLine.FindStringSubmatch(line)
		if parts == nil {
			continue
		}
		keyword := strings.ToLower(parts[1])
		words, closed := splitWords(parts[2])
		o := option{rest: parts[2], words: words, place: fmt.Sprintf("%s:%d", file, i+1)}
		_, used := honoured[keyword]
		opens := keyword == "host" || keyword == "match"
		switch {
		case !opens && (!block.applies || !used && keyword != "include"):
		case len(words) == 0 || !closed && keyword != "proxycommand":
			return fmt.Errorf("%s: %s lacks a value or a closing quote", o.place, parts[1])
		case keyword == "host" && l.final:
			block = verdict{matches(words, l.hostName()), outer.doubt}
		case keyword == "host":
			block = verdict{matches(words, l.alias), outer.doubt}
		case keyword == "match":
			block = l.match(ctx, o, outer.doubt)
		case keyword == "include":
			if err := l.include(ctx, o, base, block, depth+1); err != nil {
				return err
			}
		case block.doubt == nil:
			l.set(keyword, o)
		case l.open(keyword):
			return block.doubt
		}
	}
	return nil
}

func (l *lookup) include(ctx context.Context, o option, base string, block verdict, depth int) error {
	if depth > maxIncludeDepth {
		return fmt.Errorf("%s: Include goes round in a circle", o.place)
	}
	for _, word := range o.words {
		pattern, err := l.expandPath(word)
		if err != nil {
			return fmt.Errorf("%s: %w", o.place, err)
		}
		if !filepath.IsAbs(pattern) {
			pattern = filepath.Join(base, pattern)
		}
		files, err := filepath.Glob(pattern)
		if err != nil {
			return fmt.Errorf("%s: %w", o.place, err)
		}
		for _, file := range files {
			hidden := strings.HasPrefix(filepath.Base(file), ".") && !strings.HasPrefix(filepath.Base(pattern), ".")
			if info, err := os.Stat(file); hidden || err == nil && info.IsDir() {
				continue
			}
			if err := l.read(ctx, file, base, block, depth); err != nil {
				return err
			}
		}
	}
	return nil
}

// open reports whether a further value of the keyword would count.
func (l *lookup) open(keyword string) bool {
	if strings.HasPrefix(keyword, "proxy") {
		return len(l.options["proxyjump"])+len(l.options["proxycommand"]) == 0
	}
	return honoured[keyword] || len(l.options[keyword]) == 0
}

func (l *lookup) set(keyword string, o option) {
	if l.open(keyword) && !slices.ContainsFunc(l.options[keyword], func(had option) bool { return slices.Equal(had.words, o.words) }) {
		l.options[keyword] = append(l.options[keyword], o)
	}
}

func (l *lookup) word(keyword, fallback string) string {
	if found := l.options[keyword]; len(found) > 0 {
		return found[0].words[0]
	}
	return fallback
}

func (l *lookup) hostName() string {
	return strings.ToLower(strings.NewReplacer("%%", "%", "%h", l.alias).Replace(l.word("hostname", "%h")))
}

func (l *lookup) match(ctx context.Context, o option, doubt error) verdict {
	applies := true
	for words := slices.Clone(o.words); len(words) > 0; {
		criterion, argument, joined := strings.Cut(words[0], "=")
		criterion, negated := strings.CutPrefix(strings.ToLower(criterion), "!")
		words = words[1:]
		var err error
		if !joined && criterion != "all" && criterion != "final" && criterion != "canonical" {
			if len(words) == 0 {
				return verdict{applies, fmt.Errorf("%s: Match %s lacks a value", o.place, criterion)}
			}
			argument, words = words[0], words[1:]
		}
		holds := false
		switch patterns := strings.Split(argument, ","); criterion {
		case "all":
			holds = true
		case "final", "canonical":
			holds, l.wantsFinal = l.final, l.wantsFinal || criterion == "final"
		case "host":
			holds = matches(strings.Split(strings.ToLower(argument), ","), l.hostName())
		case "originalhost":
			holds = matches(strings.Split(strings.ToLower(argument), ","), strings.ToLower(l.alias))
		case "user":
			holds = matches(patterns, l.word("user", l.env.user))
		case "localuser":
			holds = matches(patterns, l.env.user)
		case "tagged":
			holds = matches(patterns, l.word("tag", ""))
		case "exec":
			if applies {
				holds, err = l.succeeds(ctx, argument)
			}
		default:
			err = errors.New("this criterion is not supported")
		}
		if err != nil {
			doubt = fmt.Errorf("%s: Match %s: %w", o.place, criterion, err)
		} else if holds == negated {
			applies = false
		}
	}
	return verdict{applies, doubt}
}

func (l *lookup) succeeds(ctx context.Context, command string) (bool, error) {
	command, err := l.expand(command, true)
	if err != nil {
		return false, err
	}
	ctx, cancel := context.WithTimeout(ctx, matchExecLimit)
	defer cancel()
	err = userCommand(ctx, command).Run()
	var exit *exec.ExitError
	switch {
	case ctx.Err() != nil:
		return false, errors.New("the command timed out")
	case errors.As(err, &exit):
		return false, nil
	default:
		return err == nil, err
	}
}

var literalBrackets = strings.NewReplacer(`\`, `\\`, `[`, `\[`)

// matches reports whether name fits one of the patterns, and none of those that begin with "!".
func matches(patterns []string, name string) bool {
	found := false
	for _, pattern := range patterns {
		pattern, negated := strings.CutPrefix(pattern, "!")
		if fits, _ := path.Match(literalBrackets.Replace(pattern), name); fits && negated {
			return false
		} else if fits {
			found = true
		}
	}
	return found
}

// splitWords splits at blanks outside quotes, up to a comment. It reports whether every quote was closed.
func splitWords(text string) (words []string, closed bool) {
	var word []byte
	var quote byte
	inWord := false
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case c == '#' && !inWord:
			return words, true
		case (c == ' ' || c == '\t') && quote == 0:
			if inWord {
				words, word, inWord = append(words, string(word)), nil, false
			}
			continue
		case c == '\\' && i+1 < len(text) && (strings.IndexByte(`\'"`, text[i+1]) >= 0 || text[i+1] == ' ' && quote == 0):
			i++
			word = append(word, text[i])
		case quote == 0 && (c == '"' || c == '\''):
			quote = c
		case quote != 0 && c == quote:
			quote = 0
		default:
			word = append(word, c)
		}
		inWord = true
	}
	if inWord {
		words = append(words, string(word))
	}
	return words, quote == 0
}
