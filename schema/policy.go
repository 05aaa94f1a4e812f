package schema

import (
	"strconv"
	"strings"
)

func policyOf(f field) Policy {
	return Policy{
		Prune:       f.get("prune").boolean(),
		MaxPrune:    MaxPrune{Members: f.get("maxPrune").get("members").integer(), Subnets: f.get("maxPrune").get("subnets").integer()},
		JoinTimeout: f.get("joinTimeout").duration(),
		MinReady:    f.get("minReady").duration(),
		Interval:    f.get("interval").duration(),
		PruneAfter:  f.get("pruneAfter").duration(),
		RepairAfter: f.get("repairAfter").duration(),
	}
}

func (d *decoder) defrag(f field) *Defrag {
	if !f.ok() {
		return nil
	}
	size := f.get("minSize")
	digits := strings.TrimRight(size.text(), " kKMGTiB")
	number, _ := strconv.ParseFloat(digits, 64)
	bytes := number * sizeUnits[strings.ToUpper(strings.Trim(size.text()[len(digits):], " B"))]
	if bytes >= 1<<62 {
		d.refuse(size.at, invalid("is not a size that a database can have", `Write a smaller size, such as "100Mi".`))
	}
	return &Defrag{MinWastePercent: f.get("minWastePercent").integer(), MinSize: int64(bytes)}
}

var sizeUnits = map[string]float64{"": 1, "K": 1e3, "M": 1e6, "G": 1e9, "T": 1e12, "KI": 1 << 10, "MI": 1 << 20, "GI": 1 << 30, "TI": 1 << 40}
