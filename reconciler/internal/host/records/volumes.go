package records

import "github.com/quorate/quorate/reconciler/internal/world"

var volumesRecord = record[world.Volumes]{"volumes", "Quorate writes the file again when etcd is next started"}

// ReadVolumes returns the record at the path, or zero if there is none.
func ReadVolumes(path string, readFile func(path string) ([]byte, error)) (world.Volumes, error) {
	volumes, err := volumesRecord.read(path, readFile)
	if volumes == nil {
		return world.Volumes{}, err
	}
	return *volumes, nil
}

// VolumesFile returns the record of the volumes. For the zero value the file has no content, which means that it is to be removed.
func VolumesFile(path string, volumes world.Volumes) world.File {
	if volumes == (world.Volumes{}) {
		return world.File{Path: path}
	}
	return world.File{Path: path, Content: volumesRecord.encode("", &volumes).Content}
}
