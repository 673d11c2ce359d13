// Loaded on every page. The admin has no htmx and no #live, so only the date presets and input guards apply there.
{
  const REFRESH_RETRY_INTERVAL_MS = 1000;
  const INITIAL_RECONNECT_DELAY_MS = 500;
  const MAX_RECONNECT_DELAY_MS = 15000;
  const SCROLL_END_TOLERANCE_PX = 120;
  const IME_KEY_CODE = 229;

  // The time zone and the translated strings, set in _head.html.
  const config = document.currentScript.dataset;
  const $ = (selector, root = document) => root.querySelector(selector);
  const $$ = (selector, root = document) => [...root.querySelectorAll(selector)];
  const on = (eventName, handler, capture) => document.addEventListener(eventName, handler, capture);
  const createElement = (tag, properties) => Object.assign(document.createElement(tag), properties);
  const liveRegion = $("#live");
  const refreshTrigger = $("#refresh");
  const composer = $("#composer");

  // Date presets

  // Return today in the owner's time zone plus the offset, as YYYY-MM-DD. The day is clamped to the month's length.
  function addToToday({ days = 0, months = 0 }) {
    const today = new Date().toLocaleDateString("sv", { timeZone: config.timeZone });
    const [year, month, day] = today.split("-").map(Number);
    const daysInMonth = new Date(Date.UTC(year, month + months, 0)).getUTCDate();
    const date = new Date(Date.UTC(year, month - 1 + months, Math.min(day, daysInMonth) + days));
    return date.toISOString().slice(0, 10);
  }

  function addDatePresets() {
    const presets = [
      [config.weekLabel, () => addToToday({ days: 7 })],
      [config.monthLabel, () => addToToday({ months: 1 })],
      [config.noEndLabel, () => ""],
    ];
    for (const input of $$("input[data-presets]")) {
      delete input.dataset.presets;
      const group = createElement("span", { className: "presets" });
      for (const [label, getDate] of presets) {
        const onclick = () => (input.value = getDate());
        group.append(createElement("button", { type: "button", textContent: label, onclick }));
      }
      (input.closest("label") ?? input).after(group);
    }
  }

  // Toasts

  function showError(text) {
    $("#toasts").replaceChildren(createElement("p", { className: "error", textContent: text }));
  }

  function clearToasts() {
    $("#toasts").replaceChildren();
  }

  // A button that is removed from the page cannot submit its form.
  on("click", ({ target }) => target.closest("button") || target.closest("#toasts p")?.remove());
  on("htmx:sendError", ({ target }) => {
    if (target !== refreshTrigger) showError(config.offlineError);
  });
  on("htmx:responseError", ({ target, detail: { xhr } }) => {
    const errorByStatus = { 403: config.sessionError, 404: config.notFoundError, 422: xhr.responseText };
    if (target !== refreshTrigger) showError(errorByStatus[xhr.status] ?? config.serverError);
  });

  // Input guards

  on("change", ({ target }) => {
    const { limit, tooLarge } = target.dataset;
    if (limit) target.setCustomValidity(target.files[0]?.size > Number(limit) ? tooLarge : "");
  });

  // Ignore the second click of a double click, which would hit the button that the first click moved there.
  function ignoreRepeatedClick(event) {
    if (event.detail > 1 && event.target.closest("button[hx-post]")) event.stopPropagation();
  }
  on("click", ignoreRepeatedClick, true);

  // In an admin list, Enter would activate the form's first button, which runs an action.
  on("keydown", (event) => {
    const { key, target } = event;
    if (key !== "Enter" || !target.matches("#result_list :is(input, select):not(.action-select)")) return;
    event.preventDefault();
    $("[name=_save]", target.form).click();
  });

  // The admin's forms are `novalidate`, so an incomplete date would be submitted as empty, which means no end.
  on("submit", (event) => {
    const incompleteDate = $$("input[type=date]", event.target).find((input) => input.validity.badInput);
    if (!incompleteDate) return;
    event.preventDefault();
    event.stopImmediatePropagation();
    incompleteDate.reportValidity();
  });

  const isDirty = (field) => field.value !== field.defaultValue;
  let submittedForm = null;
  on("submit", ({ target }) => (submittedForm = target.matches("[method=post]") ? target : null));
  addEventListener("beforeunload", (event) => {
    const dirtyFields = $$("#main :is(textarea, [type=password])").filter(isDirty);
    if (dirtyFields.some((field) => field.form !== submittedForm)) event.preventDefault();
  });

  // Keyboard shortcuts

  const getItems = () => $$("[data-item]");
  const focusItem = (item) => (item?.matches("details") ? $("summary", item) : item)?.focus();

  on("keydown", (event) => {
    const { key, target } = event;
    if (!liveRegion || event.isComposing || event.keyCode === IME_KEY_CODE) return;
    const hasModifier = event.ctrlKey || event.metaKey || event.altKey;
    if (key === "Escape") {
      const openDetails = target.closest("details[open]");
      clearToasts();
      openDetails?.removeAttribute("open");
      focusItem(openDetails);
    } else if (key === "Enter" && target.matches("textarea") && shouldSubmitOnEnter(event)) {
      event.preventDefault();
      target.form.requestSubmit($("button.primary", target.form));
    } else if (!target.closest("form") && !hasModifier && handleShortcut(event)) {
      event.preventDefault();
    }
  });

  function shouldSubmitOnEnter({ target, shiftKey, ctrlKey, metaKey }) {
    const isDesktopChat = target.form.id === "composer" && matchMedia("(hover: hover)").matches;
    return ctrlKey || metaKey || (isDesktopChat && !shiftKey);
  }

  // Move the focus on j and k. On another key, activate the control with that data-key, either in the focused item or
  // outside all items. Return true if the key is a shortcut.
  function handleShortcut({ key, target, repeat }) {
    const currentItem = target.closest("[data-item]");
    const step = { j: 1, k: -1 }[key];
    if (step) {
      const items = getItems();
      focusItem(items[currentItem ? items.indexOf(currentItem) + step : 0]);
      return true;
    }
    const control = $$("[data-key]").find(
      (element) => element.dataset.key === key && [currentItem, null].includes(element.closest("[data-item]")),
    );
    if (control && !repeat) control.matches("input") ? control.focus() : control.click();
    return Boolean(control);
  }

  function focusDrawerField({ target }) {
    if (target.open && target.matches(".drawer")) $("textarea", target)?.focus();
  }
  on("toggle", focusDrawerField, true);

  function focusFragmentTarget() {
    const target = document.getElementById(location.hash.slice(1));
    if (target?.matches("details")) target.open = true;
    focusItem(target?.closest("[data-item]") ?? $(target ? "#candidates:target + .review-card" : ".review-card"));
  }

  // Live updates. Swapping #live, after an action or a write by another process, must keep the owner's input,
  // selection, focus and scroll position.

  let renderedHtml = liveRegion?.innerHTML;
  let isStale = false;
  let stateBeforeSwap = null;

  const hasDirtyField = (root) => $$("textarea", root).some(isDirty);
  const isScrolledToEnd = () => innerHeight + scrollY > document.body.scrollHeight - SCROLL_END_TOLERANCE_PX;
  const scrollToEnd = () => scrollTo(0, document.body.scrollHeight);
  const isUserBusy = () =>
    $("details[open]", liveRegion) ||
    $("#main .htmx-request:not(#refresh)") ||
    (liveRegion.contains(document.activeElement) && document.activeElement.matches("textarea, select, :not([id])")) ||
    (liveRegion.contains(getSelection().anchorNode) && !getSelection().isCollapsed);

  function refreshIfStale() {
    if (!isStale || document.hidden || isUserBusy()) return;
    isStale = false;
    htmx.trigger(refreshTrigger, "changed");
  }

  function markStale() {
    isStale = true;
    refreshIfStale();
  }

  on("htmx:beforeRequest", ({ target, detail }) => {
    if (refreshTrigger && target !== refreshTrigger && detail.target === liveRegion) {
      htmx.trigger(refreshTrigger, "htmx:abort");
    }
  });

  on("htmx:sendAbort", ({ target }) => (isStale ||= target === refreshTrigger));

  on("htmx:beforeSwap", ({ detail }) => {
    if (detail.target !== liveRegion || !detail.shouldSwap) return;
    const source = detail.requestConfig.elt;
    const responseDocument = new DOMParser().parseFromString(detail.serverResponse, "text/html");
    const html = $("#live", responseDocument).innerHTML;
    if (source === refreshTrigger) {
      $("#review-count").textContent = $("#review-count", responseDocument).textContent;
      isStale ||= html !== renderedHtml && Boolean(isUserBusy());
      detail.shouldSwap = html !== renderedHtml && !isUserBusy();
      if (!detail.shouldSwap) return;
    }
    renderedHtml = html;
    const sourceItem = source.closest("[data-item]");
    stateBeforeSwap = {
      isAction: source !== refreshTrigger,
      isItemAction: Boolean(sourceItem),
      itemIds: getItems().map((item) => item.id),
      currentItemId: (sourceItem ?? document.activeElement.closest("[data-item]"))?.id,
      preservedDetails: $$("details[id]", liveRegion).filter(
        (details) => (details.open || hasDirtyField(details)) && !details.contains(source),
      ),
      wasScrolledToEnd: isScrolledToEnd(),
    };
  });

  on("htmx:afterSwap", ({ detail }) => {
    addDatePresets();
    if (detail.target !== liveRegion || !stateBeforeSwap) return;
    const { isAction, isItemAction, itemIds, currentItemId, preservedDetails, wasScrolledToEnd } = stateBeforeSwap;
    stateBeforeSwap = null;
    for (const details of preservedDetails) document.getElementById(details.id)?.replaceWith(details);
    // After an undo, focus the restored item. After a review action, focus the item now at the removed item's index.
    const items = getItems();
    const addedItem = isAction && !isItemAction && items.find((item) => !itemIds.includes(item.id));
    if (addedItem) focusItem(addedItem);
    else if (isAction && currentItemId && document.activeElement === document.body) {
      focusItem(document.getElementById(currentItemId) ?? items[itemIds.indexOf(currentItemId)] ?? items.at(-1));
    }
    if (composer && wasScrolledToEnd) scrollToEnd();
  });

  // Open /ws/NAME/ and reconnect with exponential backoff. The result's `socket` is always the current WebSocket.
  function connectSocket(name, onEvent, onClose) {
    const connection = {};
    let reconnectDelay = INITIAL_RECONNECT_DELAY_MS;
    function openSocket() {
      connection.socket = new WebSocket(`${location.origin.replace("http", "ws")}/ws/${name}/`);
      connection.socket.onopen = () => (reconnectDelay = INITIAL_RECONNECT_DELAY_MS);
      connection.socket.onmessage = ({ data }) => onEvent(JSON.parse(data));
      connection.socket.onclose = () => {
        onClose?.();
        reconnectDelay = Math.min(2 * reconnectDelay, MAX_RECONNECT_DELAY_MS);
        setTimeout(openSocket, reconnectDelay);
      };
    }
    openSocket();
    return connection;
  }

  // Chat

  function startChat() {
    const answer = $("#answer");
    const approval = $("#approval");
    const sendButton = $("button.primary", composer);
    let sentText = "";
    const finishReply = () => {
      answer.hidden = approval.hidden = true;
      sendButton.disabled = false;
    };
    // Keyed by the event names of ChatConsumer.
    const handlers = {
      asked() {
        if (composer.text.value === sentText) composer.reset();
        clearToasts();
        $(".prose", answer).replaceChildren();
        answer.hidden = false;
        markStale();
      },
      text({ html }) {
        $(".prose", answer).innerHTML = html; // escaped by render_markdown on the server
        approval.hidden = true;
      },
      approve({ text, offersAlways }) {
        $("[value=always]", approval).hidden = !offersAlways;
        $("pre", approval).textContent = text;
        approval.hidden = false;
      },
      done: () => htmx.ajax("GET", location.href, { source: $("#main"), target: liveRegion }).finally(finishReply),
      error({ text }) {
        finishReply();
        showError(text);
      },
    };
    const handleEvent = (payload) => {
      const wasScrolledToEnd = isScrolledToEnd();
      handlers[payload.event](payload);
      if (wasScrolledToEnd) scrollToEnd();
    };
    const connection = connectSocket("chat", handleEvent, finishReply);
    // Return true if `payload` was sent, or will be once the socket opens.
    const sendPayload = (payload) => {
      const { socket } = connection;
      const sendNow = () => socket.send(JSON.stringify(payload));
      if (socket.readyState === WebSocket.OPEN) sendNow();
      else if (socket.readyState === WebSocket.CONNECTING) socket.addEventListener("open", sendNow);
      else showError(config.offlineError);
      return socket.readyState <= WebSocket.OPEN;
    };
    composer.onsubmit = (event) => {
      event.preventDefault();
      if (!sendButton.disabled) {
        sentText = composer.text.value;
        sendButton.disabled = sendPayload({ text: sentText });
      }
      scrollToEnd();
    };
    for (const button of $$("button", approval)) {
      const allow = { allow: true, always: "always", deny: false }[button.value];
      button.onclick = () => (approval.hidden = sendPayload({ allow }));
    }
    scrollToEnd();
  }

  addDatePresets();
  if (composer) startChat();
  if (liveRegion) for (const eventName of ["load", "hashchange"]) addEventListener(eventName, focusFragmentTarget);
  if (refreshTrigger) {
    addEventListener("load", () => connectSocket("changes", markStale));
    setInterval(refreshIfStale, REFRESH_RETRY_INTERVAL_MS);
  }
}
