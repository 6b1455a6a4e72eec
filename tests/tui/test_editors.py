"""The text editors, where they differ from Textual's."""

from textual import events
from textual.app import App

from glasschat.tui.widgets.editors import Editor


class OneEditor(App):
    def compose(self):
        yield Editor("start")


async def test_a_paste_taller_than_the_editor_can_be_undone_and_redone():
    async with OneEditor().run_test(size=(30, 6)) as pilot:
        editor = pilot.app.query_one(Editor)
        pilot.app.post_message(events.Paste("line\r\n" * 20 + "\r\f"))
        await pilot.pause()
        pasted = "line\n" * 20 + "\n\fstart"
        assert editor.text == pasted
        assert editor.show_vertical_scrollbar
        await pilot.press("ctrl+z")
        assert (editor.text, editor.cursor_location) == ("start", (0, 0))
        await pilot.press("ctrl+y")
        assert editor.text == pasted
