package source

import (
	"strings"
	"testing"
)

// readBoth commits the work tree, and reads the folder etcd from the commit and from the disk.
func readBoth(t *testing.T, r repo) (committed, onDisk reading) {
	_, committed, err := readCommit(t.Context(), cloneAt(r.dir+"/.git", nil).git, r.commit(""), "etcd", r.dir+"/etcd")
	must(t, err)
	onDisk, _ = readFolder(r.dir + "/etcd")
	return committed, onDisk
}

func TestACommitReadsLikeItsCheckout(t *testing.T) {
	t.Parallel()
	for kind, script := range map[string]string{
		"names":         `mkdir -p .hidden lost+found cue.mod/pkg 'a b'; touch .hidden/x.cue lost+found/x.cue cue.mod/pkg/x.cue 'a b/ü.cue' X.CUE .y.cue ._z.cue notes`,
		"links":         `mkdir ../common; echo 1 > ../common/text; echo 2 > ../common/s.cue; ln -s ../common/text l.cue; ln -s ../common/ dir; ln -s dir/../etcd/c.cue via.cue`,
		"linked path":   `cd ..; mv etcd real; ln -s real etcd`,
		"circles":       `ln -s . self; ln -s .. up; ln -s loop loop; ln -s nothing dangling; ln -s /etc .hidden`,
		"dangling file": `ln -s nothing d.cue`,
		"looping file":  `ln -s l.cue l.cue`,
		"too large":     `head -c 5000000 /dev/zero > big.cue`,
	} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			r := newRepo(t)
			write(t, r.dir, "etcd/c.cue", cluster("a"))
			execute(t, r.dir+"/etcd", "sh", "-ec", script)
			if committed, onDisk := readBoth(t, r); !committed.equal(onDisk) {
				t.Errorf("the commit has %q (%v), and the checkout %q (%v)", committed.files, committed.err, onDisk.files, onDisk.err)
			}
		})
	}
}

func TestWhatMayHideFilesIsRefused(t *testing.T) {
	t.Parallel()
	const submodule = `git init -q $0; git -C $0 commit -q --allow-empty -m x`
	for script, want := range map[string]string{
		`ln -s /etc more`:                                            "out of the repository",
		`ln -s ../../x.cue x.cue`:                                    "out of the repository",
		strings.ReplaceAll(submodule, "$0", "sub"):                   "submodule",
		strings.ReplaceAll(submodule+"; ln -s $0 l", "$0", "../sub"): "submodule",
		strings.ReplaceAll(submodule, "$0", ".hidden"):               "",
		strings.ReplaceAll(submodule, "$0", "../beside"):             "",
	} {
		r := newRepo(t)
		write(t, r.dir, "etcd/c.cue", cluster("a"))
		execute(t, r.dir+"/etcd", "sh", "-ec", script)
		_, committed, err := readCommit(t.Context(), cloneAt(r.dir+"/.git", nil).git, r.commit(""), "etcd", r.dir)
		if must(t, err); want == "" {
			must(t, committed.err)
		} else {
			wantError(t, committed.err, want)
		}
	}
}
