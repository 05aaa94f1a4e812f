package schema

import (
	"fmt"
	"math"
	"regexp"
	"strconv"
	"time"

	"github.com/quorate/quorate/schema/internal/eval"
)

const (
	// minEvery keeps a slip such as "1ms" for "1m" from streaming the database without a break.
	minEvery = time.Second
	// maxKeep bounds what every observation has to list.
	maxKeep = 10000
)

func (d *decoder) backup(v *eval.Value, nodes []*node) Backup {
	backup := Backup{Keep: 24}
	if !d.object(v, backupFields) {
		return backup
	}
	if dir, ok := parse(d, v.Field("dir"), d.parsePath); ok {
		backup.Dir = dir
		d.checkBackupDir(v.Field("dir"), dir, nodes)
	}
	if every := v.Field("every"); d.is(every, eval.String, `a duration such as "1h"`) {
		backup.Every, _ = parse(d, every, parseEvery)
	}
	if n, ok := d.integer(v.Field("keep"), 1, maxKeep); ok {
		backup.Keep = n
	}
	return backup
}

// checkBackupDir keeps the snapshots out of the folders whose loss they are for.
func (d *decoder) checkBackupDir(at *eval.Value, dir string, nodes []*node) {
	for _, n := range nodes {
		if n.Etcd == nil || n.Etcd.Access != AccessLocal {
			continue
		}
		for _, own := range []string{n.Etcd.DataDir, n.Etcd.WALDir} {
			if own != "" && within(dir, own) {
				d.fail(at, "overlapping-dirs", fmt.Sprintf("%s is inside %s, which holds the data of %s and nothing else", dir, own, n.Name),
					"Put it outside dataDir and walDir, and best on another disk.")
				return
			}
		}
	}
}

func parseEvery(text string) (time.Duration, *flaw) {
	every, bad := parseDuration(text)
	switch {
	case bad != nil:
		bad.remedy = `Write a number and a unit (s, m or h), such as "30m", or "24h" for a day. For no schedule, leave it out.`
	case every < minEvery:
		return 0, invalid("is too short: the whole database is copied that often", `Write at least "1s". A common choice is "1h".`)
	}
	return every, bad
}

func (d *decoder) defrag(v *eval.Value) *Defrag {
	if !d.object(v, defragFields) {
		return nil
	}
	defrag := &Defrag{MinWastePercent: 45, MinSize: 100 << 20}
	if n, ok := d.integer(v.Field("minWastePercent"), 1, 99); ok {
		defrag.MinWastePercent = n
	}
	switch size := v.Field("minSize"); {
	case size != nil && size.Kind == eval.Int:
		// CUE reads 100Mi without quotes as a number.
		n, _ := d.integer(size, 0, math.MaxInt)
		defrag.MinSize = int64(n)
	case d.is(size, eval.String, `a size such as "100Mi"`):
		defrag.MinSize, _ = parse(d, size, parseSize)
	}
	return defrag
}

var (
	sizePattern = regexp.MustCompile(`^([0-9]{1,15}(?:\.[0-9]+)?) ?(?:([kKMGT]i?)?B?)$`)
	sizeUnits   = map[string]float64{
		"": 1, "k": 1e3, "K": 1e3, "M": 1e6, "G": 1e9, "T": 1e12,
		"ki": 1 << 10, "Ki": 1 << 10, "Mi": 1 << 20, "Gi": 1 << 30, "Ti": 1 << 40,
	}
)

func parseSize(text string) (int64, *flaw) {
	if match := sizePattern.FindStringSubmatch(text); match != nil {
		if n, err := strconv.ParseFloat(match[1], 64); err == nil && n*sizeUnits[match[2]] < 1<<62 {
			return int64(n * sizeUnits[match[2]]), nil
		}
	}
	return 0, invalid("is not a size", `Write a number and a unit (Ki, Mi, Gi, or K, M, G for powers of ten), such as "100Mi".`)
}
