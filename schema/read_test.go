package schema

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"
)

const (
	mainFile   = "package lab\n" + oneMember
	workerText = `nodes: w1: address: "10.0.1.1"`
	workerFile = "package lab\n" + workerText
)

func TestSkippedFileIsAnErrorUntilIgnored(t *testing.T) {
	for _, c := range []struct{ name, text, code, says string }{
		{"_w.cue", workerFile, "file-not-loaded", `begin with "_"`},
		{".w.cue", workerFile, "file-not-loaded", `begin with "."`},
		{"w_test.cue", workerFile, "file-not-loaded", "end in _test.cue"},
		{"w_tool.cue", workerFile, "file-not-loaded", "end in _tool.cue"},
		{"W.CUE", workerFile, "file-not-loaded", "lower case"},
		{"tagged.cue", "@if(prod)\n" + workerFile, "file-not-loaded", "marked @if(prod)"},
		{"ignored.cue", "@ignore()\n" + workerFile, "file-not-loaded", "marked @ignore()"},
		{"bare.cue", workerText, "file-not-loaded", "no package clause"},
		{"a.cue", "package other\n" + workerText, "file-not-loaded", "in package other"},
		{"racks/w.cue", workerFile, "file-not-loaded", "nothing imports it"},
		{"truncated.cue", "", "empty", "cut short"},
	} {
		t.Run(c.name, func(t *testing.T) {
			config, err := Load(tree{"c.cue": mainFile, c.name: c.text}.write(t))
			expectRefusal(t, config, err, problem{c.name + ":1", c.code, c.says})

			config, err = Load(tree{"c.cue": mainFile + `cluster: ignore: ["` + c.name + `"]`, c.name: c.text}.write(t))
			must(t, err)
			expectEqual(t, len(config.Nodes), 1)
		})
	}
}

func TestFoldersThatLoad(t *testing.T) {
	for name, c := range map[string]struct {
		files tree
		nodes int
	}{
		"one package":        {tree{"c.cue": mainFile, "w.cue": workerFile}, 2},
		"no package clauses": {tree{"c.cue": oneMember, "w.cue": workerText}, 2},
		"@if that holds":     {tree{"c.cue": mainFile, "w.cue": "@if(!prod)\n" + workerFile}, 2},
		"hidden folder":      {tree{"c.cue": mainFile, ".quorate/files/w.cue": workerFile}, 1},
		"unused in cue.mod":  {tree{"c.cue": mainFile, "cue.mod/pkg/x/w.cue": workerFile}, 1},
		"editor's litter":    {tree{"c.cue": mainFile, ".#c.cue": "x", "._c.cue": "\x00", "c.cue~": "{"}, 1},
		"ignored at depth":   {tree{"c.cue": mainFile + `cluster: ignore: ["**/old"]`, "a/b/old/c/w.cue": "{"}, 1},
	} {
		t.Run(name, func(t *testing.T) {
			config, err := Load(c.files.write(t))
			must(t, err)
			expectEqual(t, len(config.Nodes), c.nodes)
		})
	}
}

func TestIgnoreDoesNotUnloadAFile(t *testing.T) {
	config, err := tree{"c.cue": mainFile + "\ncluster: ignore: [\"w.cue\"]", "w.cue": workerFile}.load()
	must(t, err)
	expectEqual(t, len(config.Nodes), 2)
	expectProblems(t, config.Warnings, []problem{{"c.cue:3", "ignored-file-loaded", "w.cue matches"}})
}

func TestUnreadableFolder(t *testing.T) {
	dir := tree{"notes.txt": ""}.write(t)
	for path, want := range map[string]problem{
		dir:                {"", "empty", "no .cue files in " + dir},
		dir + "/missing":   {"", "unreadable", "no such file"},
		dir + "/notes.txt": {"", "unreadable", "a configuration is a folder"},
	} {
		config, err := Load(path)
		expectRefusal(t, config, err, want)
	}
}

func TestUnreadableFiles(t *testing.T) {
	dir := tree{"c.cue": mainFile}.write(t)
	must(t, os.Symlink("gone", filepath.Join(dir, "link.cue")))
	must(t, syscall.Mkfifo(filepath.Join(dir, "pipe.cue"), 0o600))
	must(t, os.Symlink(".", filepath.Join(dir, "loop")))
	config, err := Load(dir)
	expectRefusal(t, config, err,
		problem{"link.cue", "unreadable", "leads to no file"},
		problem{"pipe.cue", "unreadable", "not a regular file"})
}
