"""One frame of codes with its value labels, written as each program would."""

import numpy as np
import pyreadstat
from rdata.conversion import convert_python_to_r_data, convert_python_to_r_object
from rdata.conversion.to_r import build_r_list
from rdata.parser import RObject, RObjectInfo, RObjectType
from rdata.unparser import unparse_file

WITH_CODES = ("dta", "sav", "zsav", "rds")
WITH_TEXT = ("csv", "txt", "xlsx", "parquet", "xpt")


def write(folder, ending, frame, **labels):
    """A format that has no value labels gets the labels as text."""
    path = folder / f"trial.{ending}"
    if ending in WITH_TEXT:
        frame = frame.assign(**{name: frame[name].map(given).astype("str") for name, given in labels.items()})
    writers = {
        "dta": lambda: frame.to_stata(path, write_index=False, value_labels=labels, version=118),
        "sav": lambda: pyreadstat.write_sav(frame, path, variable_value_labels=labels),
        "zsav": lambda: pyreadstat.write_sav(frame, path, variable_value_labels=labels, compress=True),
        "rds": lambda: _write_rds(path, frame, labels),
        "csv": lambda: frame.to_csv(path, index=False),
        "txt": lambda: frame.to_csv(path, index=False, sep=" "),
        "xlsx": lambda: frame.to_excel(path, index=False),
        "parquet": lambda: frame.to_parquet(path),
        "xpt": lambda: pyreadstat.write_xport(frame, path),
    }
    writers[ending]()
    return path


def _write_rds(path, frame, labels):
    """As the package haven keeps labels."""
    as_objects = {name: object for name, column in frame.items() if column.dtype.kind == "O"}
    data = convert_python_to_r_data(frame.astype(dict.fromkeys(labels, float) | as_objects))
    for name, given in labels.items():
        codes = _with_attributes(convert_python_to_r_object(np.array(list(given), float)), names=list(given.values()))
        column = data.object.value[frame.columns.get_loc(name)]
        _with_attributes(column, labels=codes, **{"class": ["haven_labelled", "vctrs_vctr", "double"]})
        column.info.object = True
    unparse_file(path, data, file_type="rds")


def _with_attributes(target, **attributes):
    def symbol(name):
        info = RObjectInfo(RObjectType.SYM, object=False, attributes=False, tag=False, gp=0, reference=0)
        return RObject(info, convert_python_to_r_object(name).value[0], None)

    pairs = [
        (symbol(name), value if isinstance(value, RObject) else convert_python_to_r_object(np.array(value)))
        for name, value in attributes.items()
    ]
    target.attributes, target.info.attributes = build_r_list(pairs), True
    return target
