# Installing and packaging.

PREFIX = /usr/local
SYSCONFDIR = $(if $(filter /usr,$(PREFIX)),,$(PREFIX))/etc
INSTALL_SCRIPT = PREFIX="$(PREFIX)" SYSCONFDIR="$(SYSCONFDIR)" DESTDIR="$(DESTDIR)" scripts/install.sh

# sudo drops CUDA_HOME, and the worker would then be rebuilt for the CPU alone without a word.
ifeq ($(filter install,$(MAKECMDGOALS)) $(origin NVCC) $(NVCC),install file )
ifneq ($(file <$(TOOLKIT_NOTE)),)
$(error $(BUILD) was built with CUDA, but this make finds no nvcc: give it CUDA_HOME=..., or NVCC= for the CPU alone)
endif
endif

# The programs are linked anew, without the run path into the CUDA Toolkit: that may be in a user's cache,
# from which a service must not load code.
RUN_PATHS = -Wl,-rpath,%
link_installed = $(LINK) -o "$(DESTDIR)$(PREFIX)/bin/$(1)" $(2) $(filter-out $(RUN_PATHS),$(LIBRARIES))

.PHONY: install uninstall dist deb package-check
install: $(WORKER_PARTS) $(COMMAND_PARTS) ## Install under PREFIX=/usr/local, staged in DESTDIR if that is given
	@$(INSTALL_SCRIPT) add
	@umask 022 && $(call link_installed,sluice-worker,$(WORKER_PARTS))
	@umask 022 && $(call link_installed,sluice,$(COMMAND_PARTS))
	@echo "Installed under $(DESTDIR)$(PREFIX)"

uninstall: ## Remove what install put there, but for the configuration
	@$(INSTALL_SCRIPT) remove

dist: ## Pack the last commit's sources as build/sluice-VERSION.tar.gz
	@test -e .git || { echo "make dist needs a git clone" >&2; exit 1; }
	@git diff --quiet HEAD || echo "Changes that are not committed are left out." >&2
	@mkdir -p $(BUILD)
	@git archive --prefix=sluice-$(VERSION)/ --output=$(BUILD)/sluice-$(VERSION).tar.gz HEAD
	@echo "Wrote $(BUILD)/sluice-$(VERSION).tar.gz"

DEB_FOLDER = $(abspath $(BUILD))/deb

deb: ## Make build/sluice_VERSION_ARCH.deb, for this machine's release of Debian or Ubuntu
	@rm -rf "$(DEB_FOLDER)"
	@$(PARALLEL_MAKE) install PREFIX=/usr SYSCONFDIR=/etc DESTDIR="$(DEB_FOLDER)/debian/sluice" NVCC=$(NVCC)
	@scripts/deb.sh "$(DEB_FOLDER)" $(VERSION) $(BUILD)

package-check: ## Run a job with the programs of the tarball, of the Debian package and of a fresh clone
	@$(SETUP) build python kafka redis model
	@BUILD=$(BUILD) $(PYTHON) -m pytest tests/integration/check_packages.py $(PYTEST)
