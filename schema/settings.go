package schema

import "github.com/quorate/quorate/schema/etcdflag"

// settingsOf merges a node's settings with the top-level ones, key by key. It returns nil if there are none.
func settingsOf(f field) map[string]string {
	all := append(field{rule: f.rule, at: f.inherited}.items(), f.items()...)
	if len(all) == 0 {
		return nil
	}
	settings := make(map[string]string, len(all))
	for _, setting := range all {
		settings[setting.at.Name] = setting.text()
	}
	return settings
}

// warnOfTypos only warns, because a newer etcd may have a flag that etcdflag lacks.
func (d *decoder) warnOfTypos(settings field) {
	for _, setting := range settings.items() {
		if name := setting.at.Name; !etcdflag.IsSetting(name, 0) {
			if near := etcdflag.Nearest(name, etcdflag.Settings(0)); near != "" {
				d.warn(setting.at, "unknown-setting", "this looks like a typo, and etcd does not start with an unknown flag", didYouMean(near, ""))
			}
		}
		if form := etcdflag.FormMissed(setting.at.Name, setting.text()); form != "" {
			d.warn(setting.at, "setting-refused", "etcd cannot work with this value", "Write "+form+".")
		}
	}
}
