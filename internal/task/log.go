package task

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"slices"
	"time"
)

// A conversation that has been patched is a log, so that a save only adds to its file. After
// the file's header come records: each is a line with a logRecord, then its data and a line break.
const (
	logVersion  = 2
	maxLogWaste = 1 << 20 // replaced bytes that a log may hold, beyond the size of its conversation
	maxLogLine  = 256     // of a logRecord
)

// A logRecord says that the conversation is its first Keep bytes so far, and then the record's data.
type logRecord struct {
	Revision int64     `json:"revision"`
	Updated  time.Time `json:"updated"`
	Keep     int       `json:"keep"`
	Length   int       `json:"length"`
	CRC      uint32    `json:"crc32"`
}

type logSize struct {
	file int64 // up to the end of the last whole record; 0 if the file is no log
	data int   // of the conversation
}

func encodeRecord(t *Stored, keep int, data []byte) []byte {
	line, _ := json.Marshal(logRecord{t.Revision, t.Updated, keep, len(data), crc32.ChecksumIEEE(data)}) // numbers, and the time now
	return slices.Concat(line, []byte("\n"), data, []byte("\n"))
}

// writeLog replaces the file of e with a log of one record, and sets e.log.
func (f *taskFiles) writeLog(e *storeEntry, data []byte) error {
	header, err := json.Marshal(fileHeader{logVersion, &e.Stored})
	if err != nil {
		return err
	}
	content := slices.Concat(header, []byte("\n"), encodeRecord(&e.Stored, 0, data))
	e.log = logSize{int64(len(content)), len(data)}
	return f.replace(e.key, content)
}

// appendLog adds a record to the log of e, in place of any that a crash has left unfinished, and sets e.log.
func (f *taskFiles) appendLog(e *storeEntry, p *Patch) error {
	file, err := os.OpenFile(f.path(e.key), os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	record := encodeRecord(&e.Stored, p.Keep, p.Data)
	err = file.Truncate(e.log.file)
	if err == nil {
		_, err = file.WriteAt(record, e.log.file)
	}
	err = errors.Join(err, file.Sync())
	if err != nil {
		_ = file.Truncate(e.log.file) // a save that has failed must not be read later
	}
	e.log = logSize{e.log.file + int64(len(record)), p.Keep + len(p.Data)}
	return errors.Join(err, file.Close())
}

// readLog applies to e the records from offset on. Without withData it skips the data
// of all but the last. A last record that is not whole is a save that never returned, and is left out.
func readLog(file *os.File, offset int64, e *storeEntry, withData bool) error {
	info, err := file.Stat()
	if err != nil {
		return err
	}
	for first := offset; offset < info.Size(); {
		record, data, end, err := readRecord(file, offset, info.Size(), withData)
		torn := errors.Is(err, errDamaged) && e.log.file > 0 && isLastRecord(file, offset, info.Size())
		if torn && !withData { // the damage may have begun in the data that was skipped
			e.log = logSize{}
			err = readLog(file, first, e, true)
			e.Data = nil
			return err
		}
		if torn {
			break
		}
		if err != nil {
			return err
		}
		if record.Keep < 0 || record.Keep > e.log.data {
			return fmt.Errorf("%w: revision %d keeps more than there is", errDamaged, record.Revision)
		}
		if withData {
			e.Data = append(e.Data[:record.Keep], data...)
		}
		e.Revision, e.Updated, e.log, offset = record.Revision, record.Updated, logSize{end, record.Keep + record.Length}, end
	}
	if e.log.file == 0 {
		return fmt.Errorf("%w: it has no data", errDamaged)
	}
	return nil
}

func readRecord(file *os.File, offset, size int64, withData bool) (record logRecord, data []byte, end int64, err error) {
	line := make([]byte, min(maxLogLine, size-offset))
	if _, err := file.ReadAt(line, offset); err != nil {
		return record, nil, 0, err
	}
	line, _, _ = bytes.Cut(line, []byte("\n"))
	start := offset + int64(len(line)) + 1
	if json.Unmarshal(line, &record) != nil || record.Revision < 1 || record.Length < 0 || int64(record.Length) >= size-start {
		return record, nil, 0, fmt.Errorf("%w: the record at byte %d is incomplete", errDamaged, offset)
	}
	end = start + int64(record.Length) + 1
	if !withData && end < size {
		return record, nil, end, nil
	}
	data = make([]byte, record.Length)
	if _, err := file.ReadAt(data, start); err != nil {
		return record, nil, 0, err
	}
	if crc32.ChecksumIEEE(data) != record.CRC {
		return record, nil, 0, fmt.Errorf("%w: the record at byte %d fails its checksum", errDamaged, offset)
	}
	return record, data, end, nil
}

// isLastRecord reports whether no record starts after the one at offset.
func isLastRecord(file *os.File, offset, size int64) bool {
	rest, err := io.ReadAll(io.NewSectionReader(file, offset, size-offset))
	return err == nil && !bytes.Contains(rest, []byte("\n"+`{"revision":`))
}
