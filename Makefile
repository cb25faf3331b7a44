PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
KAFKA_LIBS ?= .ci/kafka/libs
FLINK_LIB ?= .ci/flink/lib
QUESTDB_JAR ?= .ci/questdb/lib/questdb.jar

.PHONY: demo test lint lint-console install pins snapshot fixture kafka flink questdb

demo: $(VENV)/.installed
	$(BIN)/narrows demo

# The tests start hundreds of processes, which may not be allowed to cache bytecode themselves.
# They also wait much of the time, so it takes three at once to keep two cores busy.
test: $(VENV)/.installed-dev
	$(BIN)/python -m compileall -q -j 0 shared services loadgen tests/support
	$(BIN)/pytest -n 3 --dist loadfile --no-loadscope-reorder $(ARGS)

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Adds to the record of what is public, and refuses to take anything from it.
snapshot: $(VENV)/.installed-dev
	$(BIN)/python -m tests.upgrade.snapshot

# Data folders of this version, which every later one must open. Needs Mosquitto.
fixture: $(VENV)/.installed-dev
	$(BIN)/python -m tests.upgrade.make_fixture

# Needs Node.js.
lint-console:
	npx --yes -p typescript@7.1.2 tsc -p services/narrows_console/jsconfig.json

install: $(VENV)/.installed

# The broker that tests run. Needs Maven and Java 17.
kafka: $(KAFKA_LIBS)/.fetched

# The cluster that tests run. Needs Maven and a JDK 17.
flink: $(FLINK_LIB)/narrows-flink.jar

# A peer in `narrows bench`. Needs Maven.
questdb: $(QUESTDB_JAR)

# Needs uv. Add ARGS=--upgrade to move to newer versions.
pins:
	uv pip compile -q --universal --no-header --no-annotate --python-version 3.11 $(ARGS) \
		pyproject.toml --extra classifier --extra docker --extra opcua -o requirements/run.txt
	uv pip compile -q --universal --no-header --no-annotate --python-version 3.11 $(ARGS) \
		pyproject.toml --extra all --group dev -c requirements/run.txt -o requirements/dev.txt

$(VENV)/.installed: pyproject.toml requirements/run.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "narrows needs Python 3.11 or later: name one with make PYTHON=...")'
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q -r requirements/run.txt
	$(BIN)/pip install -q --no-deps -e .
	touch $@

$(VENV)/.installed-dev: $(VENV)/.installed requirements/dev.txt
	$(BIN)/pip install -q -r requirements/dev.txt
	touch $@

$(KAFKA_LIBS)/.fetched: .ci/kafka/pom.xml
	test ! -e $@ || rm -f $(KAFKA_LIBS)/*.jar
	mvn -B -q -f $< dependency:copy-dependencies -DoutputDirectory=$(abspath $(KAFKA_LIBS))
	touch $@

$(FLINK_LIB)/narrows-flink.jar: $(FLINK_LIB)/.fetched deploy/flink/install.sh $(wildcard services/narrows_analytics/flink/java/*)
	deploy/flink/install.sh $(FLINK_LIB)

$(FLINK_LIB)/.fetched: .ci/flink/fetch
	PYTHON=$(PYTHON) $< $(FLINK_LIB)
	touch $@

$(QUESTDB_JAR):
	mvn -B -q org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy -Dmdep.stripVersion \
		-Dartifact=org.questdb:questdb:9.3.4 -DoutputDirectory=$(abspath $(@D))
