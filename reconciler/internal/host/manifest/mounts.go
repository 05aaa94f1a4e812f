package manifest

import (
	"fmt"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

type volume struct {
	Name     string
	HostPath struct{ Path string } `yaml:"hostPath"`
}

type volumeMount struct {
	Name     string
	Path     string `yaml:"mountPath"`
	SubPath  string `yaml:"subPath"`
	ReadOnly bool   `yaml:"readOnly"`
}

// mount shows a path of the host inside the container. host is empty for any other kind of volume.
type mount struct {
	host, inside string
	readOnly     bool
}

type mounts []mount

// imageFolders are the image's own folders, which a mount must not hide.
var imageFolders = regexp.MustCompile(`^/(etc|var|tmp|run|usr(/local)?(/(s?bin|lib.*))?|s?bin|lib(64)?|(dev|proc|sys)(/.*)?)$`)

func isPath(flag string) bool {
	return flag == "data-dir" || flag == "wal-dir" || strings.HasSuffix(flag, "-file")
}

func (p *pod) mounts() mounts {
	var all mounts
	for _, m := range p.etcd.Mounts {
		found := mount{inside: path.Join("/", m.Path), readOnly: m.ReadOnly}
		for _, v := range p.Spec.Volumes {
			if v.Name == m.Name && v.HostPath.Path != "" {
				found.host = path.Join(v.HostPath.Path, m.SubPath)
			}
		}
		all = append(all, found)
	}
	return all
}

// rebase moves file from below one folder to below another. It returns "" if file is elsewhere.
func rebase(file, from, to string) string {
	rest, ok := strings.CutPrefix(path.Clean(file)+"/", strings.TrimSuffix(from, "/")+"/")
	if !ok || from == "" || to == "" {
		return ""
	}
	return path.Join(to, rest)
}

// toHost returns the host's path for one in the container, or "", and the mount that decides it.
func (all mounts) toHost(inside string) (string, mount) {
	var deepest mount
	for _, m := range all {
		if len(m.inside) > len(deepest.inside) && rebase(inside, m.inside, "/") != "" {
			deepest = m
		}
	}
	return rebase(inside, deepest.inside, deepest.host), deepest
}

// serves reports whether etcd can use the container's path inside for flag, and finds the host's path there.
func (all mounts) serves(flag, inside, host string) bool {
	reached, m := all.toHost(inside)
	switch {
	case reached != host || !path.IsAbs(inside):
		return false
	case flag == "wal-dir":
		// etcd creates the log's folder under another name and renames it, so that folder cannot be a mount point.
		return !m.readOnly && m.inside != path.Clean(inside)
	default:
		return !m.readOnly || flag != "data-dir"
	}
}

// reach returns the container's path for the host's, and mounts its folder if need be.
func (e *editor) reach(flag, host string) (string, error) {
	if !path.IsAbs(host) {
		return "", fmt.Errorf("--%s is %q, which a pod cannot find on its host; give an absolute path", flag, host)
	}
	host = path.Clean(host)
	all, flags := e.pod.mounts(), e.pod.flags()
	candidates := []string{flags[flag], host}
	for _, m := range all {
		candidates = append(candidates, rebase(host, m.host, m.inside))
	}
	for _, inside := range candidates {
		if all.serves(flag, inside, host) {
			return inside, nil
		}
	}

	folder, name := path.Dir(host), "etcd-certs"
	switch flag {
	case "data-dir":
		folder, name = host, "etcd-data"
	case "wal-dir":
		name = "etcd-wal"
	}
	if folder == "/" {
		return "", fmt.Errorf("--%s=%s would need all of the host mounted in the pod; use a path that is at least one folder deeper", flag, host)
	}
	name = e.freeVolumeName(name)
	for _, inside := range []string{folder, "/mnt/" + name} {
		added := mount{host: folder, inside: inside, readOnly: strings.HasSuffix(flag, "-file")}
		with, file := append(slices.Clone(all), added), rebase(host, folder, inside)
		taken := slices.ContainsFunc(all, func(m mount) bool { return m.inside == inside })
		if !taken && !imageFolders.MatchString(inside) && with.serves(flag, file, host) && !with.diverts(all, flags, flag) {
			e.addMount(name, added)
			return file, nil
		}
	}
	return "", fmt.Errorf("the pod's mounts leave no place for %s; add a hostPath mount of that folder by hand", folder)
}

// diverts reports whether the container would see another file than before at some path in flags. The flag except is not checked.
func (all mounts) diverts(before mounts, flags map[string]string, except string) bool {
	for flag, inside := range flags {
		host, _ := before.toHost(inside)
		if flag != except && isPath(flag) && host != "" && before.serves(flag, inside, host) && !all.serves(flag, inside, host) {
			return true
		}
	}
	return false
}

func (e *editor) freeVolumeName(base string) string {
	name := base
	for n := 2; slices.ContainsFunc(e.pod.Spec.Volumes, func(v volume) bool { return v.Name == name }); n++ {
		name = base + "-" + strconv.Itoa(n)
	}
	return name
}

func (e *editor) addMount(name string, m mount) {
	entry := mapping().set("mountPath", text(m.inside)).set("name", text(name))
	if m.readOnly {
		entry.set("readOnly", scalar("!!bool", "true"))
	}
	e.container.list("volumeMounts").add(entry)
	source := mapping().set("path", text(m.host)).set("type", text("DirectoryOrCreate"))
	e.root.get("spec").list("volumes").add(mapping().set("hostPath", source).set("name", text(name)))
}
