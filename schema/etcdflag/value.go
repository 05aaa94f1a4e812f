package etcdflag

import (
	"strconv"
	"strings"
	"time"
)

// FormMissed says what the value of a flag should have been, or is "".
func FormMissed(name, value string) string {
	var err error
	var form string
	switch plain, takes := strings.TrimPrefix(name, "experimental-"), FormOf(name); {
	// etcd starts with a negative limit, and its first compaction then never ends, on every member at once.
	case plain == "compaction-batch-limit" && strings.HasPrefix(value, "-"):
		return "a positive whole number"
	case takes == Count:
		if form = "a whole number"; strings.HasSuffix(name, "-bytes") {
			form += " of bytes, such as 1073741824 for 1 GiB"
		}
		if _, err = strconv.ParseInt(value, 0, 64); err != nil {
			_, err = strconv.ParseUint(value, 0, 64)
		}
	case takes == Duration:
		form = `a duration with its unit, such as "5s"`
		_, err = time.ParseDuration(value)
	case takes == Switch:
		form = "true or false"
		_, err = strconv.ParseBool(value)
	case name == "auto-compaction-mode" && value != "periodic" && value != "revision" && value != "":
		return `"periodic" or "revision"`
	}
	if err == nil {
		return ""
	}
	return form
}
