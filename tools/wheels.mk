# Portable wheels in dist: see docs/packaging.md. WHEELS names the versions of Python.
.PHONY: wheels
wheels:
	$(PYTHON) tools/wheels.py --build $(BUILD)/wheels --jobs $(JOBS) $(WHEELS)
