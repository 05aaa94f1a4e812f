package schema

import (
	"cmp"
	"maps"
	"regexp"
	"slices"

	"github.com/quorate/quorate/schema/internal/eval"
)

var envKeyPattern = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`)

// cleanupBlock is one `cleanup` struct as it was written.
type cleanupBlock struct {
	stopUnits placed[[]string]
	paths     placed[[]placed[hostPath]]
	envKeys   placed[[]envKeys]
}

// envKeys are the keys to blank in one file.
type envKeys struct {
	file placed[hostPath]
	keys []string
}

func (d *decoder) cleanup(v *eval.Value) cleanupBlock {
	d.object(v, cleanupFields)
	units, paths, files := v.Field("stopUnits"), v.Field("paths"), v.Field("envKeys")
	block := cleanupBlock{
		stopUnits: placed[[]string]{values(readList(d, units, parseUnit)), units},
		paths:     placed[[]placed[hostPath]]{readList(d, paths, d.parseCleanupPath), paths},
		envKeys:   placed[[]envKeys]{at: files},
	}
	if !d.is(files, eval.Struct, `a struct of keys by file, such as {"/etc/vendor/kube.env": ["ETCD_ENV"]}`) {
		return block
	}
	for _, file := range files.Children {
		path, bad := d.parseHostPath(file.Name)
		if bad != nil {
			d.fail(file, bad.code, quote(file.Name)+" "+bad.predicate, bad.remedy)
		}
		block.envKeys.value = append(block.envKeys.value, envKeys{placed[hostPath]{path, file}, values(readList(d, file, parseEnvKey))})
	}
	return block
}

func parseEnvKey(text string) (string, *flaw) {
	if !envKeyPattern.MatchString(text) {
		return "", invalid("is not the name of an environment variable", `Write only the name, such as "ETCD_ENV": letters, digits and underscores, with no digit first.`)
	}
	return text, nil
}

func (b cleanupBlock) over(shared cleanupBlock) cleanupBlock {
	return cleanupBlock{b.stopUnits.or(shared.stopUnits), b.paths.or(shared.paths), b.envKeys.or(shared.envKeys)}
}

// cleanupOn is nil when there is nothing to clean up.
func (d *decoder) cleanupOn(access Access, b cleanupBlock) *Cleanup {
	cleanup := &Cleanup{StopUnits: b.stopUnits.value}
	for _, path := range b.paths.value {
		cleanup.Paths = append(cleanup.Paths, d.on(access, path).value)
	}
	byFile := map[string][]string{}
	for _, e := range b.envKeys.value {
		// Two spellings may name one file.
		file := d.on(access, e.file).value
		byFile[file] = slices.Concat(byFile[file], e.keys)
	}
	maps.DeleteFunc(byFile, func(_ string, keys []string) bool { return len(keys) == 0 })
	if len(byFile) > 0 {
		cleanup.EnvKeys = byFile
	}
	if cmp.Or(len(cleanup.StopUnits), len(cleanup.Paths), len(byFile)) == 0 {
		return nil
	}
	return cleanup
}
